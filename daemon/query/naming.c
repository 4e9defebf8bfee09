#include "daemon/query/naming.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/interner.h"
#include "daemon/symbols/symbols.h"

/* A kernel frame comes with this when kallsyms has nothing for it. */
#define NAME_UNKNOWN "[unknown]"

/* A frame of the dictionary that is waiting for its name. */
struct wanted {
	uint64_t address;
	uint32_t binary, frame;
};

struct batch {
	struct naming *naming;
	const struct wanted *wanted;
	struct profile_frame pattern;
	bool has_addresses;
};

void naming_deinit(struct naming *naming)
{
	free(naming->frame_keys.items);
	free(naming->binary_keys.items);
	index_reset(&naming->frame_index);
	index_reset(&naming->binary_index);
	free(naming->chains);
	free(naming->links.items);
}

void naming_start_epoch(struct naming *naming, const struct dictionary *dictionary)
{
	free(naming->chains);
	naming->dictionary = dictionary;
	naming->chains = xcalloc(dictionary->frames.count, sizeof(*naming->chains));
	naming->links.count = 0;
}

size_t naming_bytes(const struct naming *naming)
{
	return interner_memory_bytes(naming->profile->strings) + ARRAY_BYTES(naming->frame_keys) +
	       ARRAY_BYTES(naming->profile->frames) + ARRAY_BYTES(naming->profile->binaries) +
	       INDEX_BYTES(naming->frame_index);
}

const char *binary_short_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return !*path ? NAME_UNKNOWN : slash && slash[1] && *path != '[' ? slash + 1 : path;
}

struct binary_id naming_binary_id(const struct naming *naming, uint32_t binary)
{
	const struct profile_binary *known = &naming->profile->binaries.items[binary];
	struct binary_id id = {
		.key = naming->binary_keys.items[binary].key,
		.kind = naming->binary_keys.items[binary].kind,
		.path = known->path,
		.text_address = known->text_address,
		.text_bytes = known->text_bytes,
		.text_offset = known->text_offset,
	};

	snprintf(id.build_id, sizeof(id.build_id), "%s", known->build_id);
	return id;
}

static uint32_t add_binary(struct naming *naming, const struct binary_id *id)
{
	struct profile *profile = naming->profile;
	struct binary_key key = { id->key, id->kind };

	if (id->kind == BINARY_MARKER || naming_bytes(naming) > naming->limit_bytes)
		return INDEX_FIND(naming->binary_index, naming->binary_keys, &key, sizeof(key.key));

	uint32_t binary =
		INDEX_ADD(naming->binary_index, naming->binary_keys, &key, sizeof(key.key));

	if (binary == profile->binaries.count)
		ARRAY_PUSH(profile->binaries,
			   (struct profile_binary){
				   .name = profile_string(profile, binary_short_name(id->path)),
				   .path = profile_string(profile, id->path),
				   .build_id = profile_string(profile, id->build_id),
				   .text_address = id->text_address,
				   .text_bytes = id->text_bytes,
				   .text_offset = id->text_offset,
			   });
	return binary;
}

static struct frame_key key_of(const struct naming *naming, const struct profile_frame *frame)
{
	return (struct frame_key){
		.name = frame->name,
		.file = frame->file,
		.address = naming->lines ? frame->address : 0,
		.binary = frame->binary,
		.line = frame->line,
		.flags = frame->kind << 2 | frame->named << 1 | frame->inlined,
	};
}

static uint32_t add_frame(struct naming *naming, struct profile_frame frame)
{
	struct profile *profile = naming->profile;

	frame.name = profile_string(profile, frame.name);
	frame.file = profile_string(profile, frame.file);

	struct frame_key key = key_of(naming, &frame);
	uint32_t id = INDEX_ADD(naming->frame_index, naming->frame_keys, &key, sizeof(key));

	if (id == profile->frames.count)
		ARRAY_PUSH(profile->frames, frame);
	else
		profile->frames.items[id].address =
			MIN(profile->frames.items[id].address, frame.address);
	return id;
}

uint32_t naming_marker(struct naming *naming, const char *name)
{
	return add_frame(naming, (struct profile_frame){ .name = name,
							 .binary = PROFILE_NONE,
							 .kind = FRAME_MARKER,
							 .named = true });
}

static uint32_t add_frame_if_room(struct naming *naming, struct profile_frame frame)
{
	const struct interner *strings = naming->profile->strings;

	if (naming_bytes(naming) <= naming->limit_bytes)
		return add_frame(naming, frame);

	uint32_t name = interner_find_string(strings, frame.name);
	uint32_t file = interner_find_string(strings, frame.file ?: "");
	uint32_t known = INDEX_NONE;

	if (name != INTERNER_NONE && file != INTERNER_NONE) {
		frame.name = interner_get(strings, name, NULL);
		frame.file = interner_get(strings, file, NULL);

		struct frame_key key = key_of(naming, &frame);

		known = INDEX_FIND(naming->frame_index, naming->frame_keys, &key, sizeof(key));
	}
	return known != INDEX_NONE ? known : naming_marker(naming, MARKER_OMITTED);
}

static void set_chain(struct batch *batch, const struct wanted *wanted,
		      const struct symbol_name *names, size_t depth, bool named)
{
	struct naming *naming = batch->naming;
	struct profile_frame frame = batch->pattern;

	naming->chains[wanted->frame] = (struct chain){ naming->links.count, depth };
	frame.address = batch->has_addresses ? wanted->address : 0;
	frame.named = named;
	for (size_t i = 0; i < depth; i++) {
		frame.name = names[i].name;
		frame.file = naming->lines ? names[i].file : NULL;
		frame.line = naming->lines ? names[i].line : 0;
		frame.inlined = i > 0;
		ARRAY_PUSH(naming->links, add_frame_if_room(naming, frame));
	}
}

static void found(void *context, size_t index, const struct symbol_name *names, size_t depth)
{
	struct batch *batch = context;

	if (depth)
		set_chain(batch, &batch->wanted[index], names, batch->naming->inlined ? depth : 1,
			  true);
}

static enum frame_kind frame_kind_of(enum binary_kind kind)
{
	return kind == BINARY_KERNEL   ? FRAME_KERNEL
	       : kind == BINARY_JIT    ? FRAME_JIT
	       : kind == BINARY_MARKER ? FRAME_MARKER
				       : FRAME_USER;
}

/* The frames are all in one binary, by ascending address. */
static void name_frames(struct naming *naming, struct wanted *wanted, size_t count)
{
	const struct dictionary *dictionary = naming->dictionary;
	struct binary_id id = dictionary_binary(dictionary, wanted->binary);
	struct batch batch = {
		.naming = naming,
		.wanted = wanted,
		.pattern = { .binary = add_binary(naming, &id), .kind = frame_kind_of(id.kind) },
		.has_addresses = id.kind == BINARY_ELF,
	};
	AUTO_FREE uint64_t *addresses = xcalloc(count, sizeof(*addresses));
	size_t nameless = 0;

	for (size_t i = 0; i < count; i++) {
		const char *name =
			dictionary_text(dictionary, dictionary->frames.items[wanted[i].frame].name);

		if (*name) {
			set_chain(&batch, &wanted[i], &(struct symbol_name){ name }, 1,
				  strcmp(name, NAME_UNKNOWN) != 0);
		} else {
			addresses[nameless] = wanted[i].address;
			wanted[nameless++] = wanted[i];
		}
	}
	if (nameless && naming->query->symbols && (id.kind == BINARY_ELF || id.kind == BINARY_JIT))
		symbols_lookup(naming->query->symbols,
			       &(struct symbols_lookup){
				       .binary = &id,
				       .addresses = addresses,
				       .count = nameless,
				       .inlined = naming->inlined,
				       .lines = naming->lines,
				       .deadline_ns = naming->deadline_ns,
				       .cancelled = naming->query->cancelled,
				       .found = found,
				       .context = &batch,
			       });
	for (size_t i = 0; i < nameless; i++) {
		char name[320];

		if (naming->chains[wanted[i].frame].count)
			continue;
		/* Address 0 is how a frame says that not even its address is known. */
		if (wanted[i].address || id.kind == BINARY_ELF)
			snprintf(name, sizeof(name), "%.255s+0x%" PRIx64,
				 binary_short_name(id.path), wanted[i].address);
		else
			snprintf(name, sizeof(name), "%s", binary_short_name(id.path));
		set_chain(&batch, &wanted[i], &(struct symbol_name){ name }, 1, false);
	}
}

static int compare_wanted(const void *left, const void *right)
{
	const struct wanted *a = left, *b = right;

	return COMPARE(a->binary, b->binary) ?: COMPARE(a->address, b->address);
}

void naming_resolve(struct naming *naming, bool *wanted_nodes, size_t limit_bytes)
{
	const struct dictionary *dictionary = naming->dictionary;
	AUTO_FREE bool *listed = xcalloc(dictionary->frames.count, sizeof(*listed));
	ARRAY(struct wanted) wanted = { 0 };

	naming->limit_bytes = limit_bytes;
	for (size_t i = dictionary->nodes.count; i-- > NODE_FIRST;) {
		if (!wanted_nodes[i])
			continue;

		const struct profile_node *node = &dictionary->nodes.items[i];
		const struct stored_frame *frame = &dictionary->frames.items[node->frame];

		wanted_nodes[node->parent] = true;
		if (!listed[node->frame] && !naming->chains[node->frame].count)
			ARRAY_PUSH(wanted,
				   (struct wanted){ frame->address, frame->binary, node->frame });
		listed[node->frame] = true;
	}
	ARRAY_SORT(wanted, compare_wanted);
	for (size_t start = 0, end; start < wanted.count; start = end) {
		for (end = start; end < wanted.count; end++)
			if (wanted.items[end].binary != wanted.items[start].binary)
				break;
		name_frames(naming, wanted.items + start, end - start);
	}
	free(wanted.items);
}

#include <string.h>
#include <xxhash.h>

#include "daemon/binary/registry.h"

#define RETRY_NS (5 * NS_PER_S)
#define DEBUG_RETRY_NS (60 * NS_PER_S)
#define SIGHTING_NS (55 * NS_PER_S)
#define UNUSED_NS (600 * NS_PER_S)
#define MAX_KNOWN_FILES 4096

struct binaries *
binaries_new(const struct config *config, size_t limit_bytes,
	     void (*sighted)(void *context, const struct binary_sighting *sighting), void *context)
{
	struct binaries *binaries = NEW(struct binaries);

	*binaries = (struct binaries){ config, sighted, context, limit_bytes,
				       PTHREAD_MUTEX_INITIALIZER };
	sem_init(&binaries->turn, false, 1);
	elf_version(EV_CURRENT);
	return binaries;
}

static void forget_file(struct binaries *binaries, struct known_file *file)
{
	HASH_DEL(binaries->files, file);
	file->binary->references--;
	free(file);
}

void binaries_free(struct binaries *binaries)
{
	if (binaries->foreign_vdso)
		binaries->foreign_vdso->references--;
	binaries_sweep(binaries, INT64_MAX);
	free(binaries);
}

static uint64_t file_key(const struct mapping *mapping)
{
	return XXH3_64bits_withSeed(&mapping->generation, sizeof(uint64_t), mapping->unread.key);
}

struct known_file *registry_find_file(struct binaries *binaries, const struct mapping *mapping)
{
	uint64_t key = file_key(mapping);
	struct known_file *file;

	HASH_FIND(hh, binaries->files, &key, sizeof(key), file);
	return file;
}

void registry_add_file(struct binaries *binaries, const struct mapping *mapping,
		       const struct file_stamp *stamp, int64_t checked_ns, struct binary *binary)
{
	struct known_file *file = registry_find_file(binaries, mapping);

	binary->references++;
	if (file)
		forget_file(binaries, file);
	else if (HASH_COUNT(binaries->files) >= MAX_KNOWN_FILES)
		forget_file(binaries, binaries->files);
	file = NEW(struct known_file);
	*file = (struct known_file){ file_key(mapping), *stamp, checked_ns,
				     clock_ns(CLOCK_MONOTONIC), binary };
	HASH_ADD(hh, binaries->files, key, sizeof(file->key), file);
}

void registry_bind(struct mapping *mapping, struct binary *binary, const struct file_stamp *stamp)
{
	if (mapping->state == MAPPING_BINARY)
		return;
	binary->references++;
	mapping->binary = binary;
	mapping->stamp = *stamp;
	mapping->state = MAPPING_BINARY;
}

/* Records are read in bunches, so one look at a file serves all processes of a bunch. */
bool registry_bind_known(struct binaries *binaries, struct mapping *mapping)
{
	const struct known_file *file = registry_find_file(binaries, mapping);

	if (!file || mapping->mapped_ns < file->stamp.changed_ns ||
	    mapping->mapped_ns > file->checked_ns)
		return false;
	registry_bind(mapping, file->binary, &file->stamp);
	return true;
}

static size_t loaded_bytes(const struct binaries *binaries)
{
	size_t bytes = 0;

	for (const struct binary *binary = binaries->all; binary; binary = binary->hh.next)
		bytes += binary->contents ? binary->contents->bytes : 0;
	return bytes;
}

void registry_trim(struct binaries *binaries, const struct binary *spared)
{
	for (size_t bytes = loaded_bytes(binaries); bytes > binaries->limit_bytes;) {
		struct binary *oldest = NULL;

		for (struct binary *binary = binaries->all; binary; binary = binary->hh.next) {
			if (binary->contents && binary != spared &&
			    (!oldest || binary->used_ns < oldest->used_ns))
				oldest = binary;
		}
		if (!oldest)
			return;
		bytes -= oldest->contents->bytes;
		contents_put(TAKE(oldest->contents));
		binaries->evictions++;
	}
}

static void note_absence(struct asker *asker, bool running, int64_t started_ns)
{
	if (running && asker->now_ns - started_ns < FETCH_PATIENCE_NS)
		asker->should_wait = true;
	else
		asker->went_without = true;
}

/* Called with the lock for something that is absent. True if the caller is to start the fetch. */
static bool claim(struct fetch *fetch, int64_t retry_ns, struct asker *asker)
{
	bool is_due = !fetch->running &&
		      (!fetch->started_ns || asker->now_ns - fetch->started_ns > retry_ns);

	if (is_due)
		*fetch = (struct fetch){ asker->now_ns, true };
	note_absence(asker, fetch->running, fetch->started_ns);
	return is_due;
}

enum mapping_state binaries_resolve(struct binaries *binaries, struct mapping *mapping,
				    struct asker *asker)
{
	enum mapping_state state = mapping->state;

	if (state == MAPPING_BINARY || state == MAPPING_JIT)
		return state;
	pthread_mutex_lock(&binaries->lock);
	state = mapping->state;
	bool is_due = (state == MAPPING_NEW ||
		       (state == MAPPING_FAILED && asker->now_ns - mapping->tried_ns > RETRY_NS)) &&
		      !registry_bind_known(binaries, mapping);
	if (is_due) {
		mapping->state = MAPPING_LOADING;
		mapping->tried_ns = asker->now_ns;
	}
	state = mapping->state;
	if (state == MAPPING_LOADING || state == MAPPING_FAILED)
		note_absence(asker, state == MAPPING_LOADING, mapping->tried_ns);
	pthread_mutex_unlock(&binaries->lock);

	if (is_due)
		loader_start(&(struct load){ LOAD_BINARY, binaries, mapping }, asker);
	return state;
}

void binaries_touch(struct binaries *binaries, struct mapping *mapping, const struct asker *asker)
{
	struct binary *binary = mapping->binary;

	pthread_mutex_lock(&binaries->lock);
	bool is_due = asker->now_ns - binary->offered_ns > SIGHTING_NS;
	if (is_due)
		binary->offered_ns = asker->now_ns;
	pthread_mutex_unlock(&binaries->lock);
	if (is_due)
		loader_start(&(struct load){ LOAD_SIGHTING, binaries, mapping }, asker);
}

struct contents *binaries_contents(struct binaries *binaries, struct mapping *mapping,
				   struct asker *asker)
{
	struct binary *binary = mapping->binary;
	struct fetch *fetch = &binary->contents_fetch;

	pthread_mutex_lock(&binaries->lock);
	struct contents *contents = binary->contents;
	bool is_due = !contents && claim(fetch, RETRY_NS, asker);
	if (contents)
		contents->references++;
	binary->used_ns = asker->now_ns;
	pthread_mutex_unlock(&binaries->lock);

	if (is_due)
		loader_start(&(struct load){ LOAD_CONTENTS, binaries, mapping, .fetch = fetch },
			     asker);
	return contents;
}

const struct tables *binaries_debug_tables(struct binaries *binaries, struct mapping *mapping,
					   struct contents *contents, struct asker *asker)
{
	struct fetch *fetch = &contents->debug_fetch;
	struct asker own = *asker;

	pthread_mutex_lock(&binaries->lock);
	const struct tables *tables = contents->debug_tables;
	bool is_due = !tables && claim(fetch, DEBUG_RETRY_NS, &own);
	pthread_mutex_unlock(&binaries->lock);

	/* Most binaries have none. If some come later, the binary's serial changes. */
	asker->should_wait = own.should_wait;
	if (is_due)
		loader_start(&(struct load){ LOAD_DEBUG_TABLES, binaries, mapping, contents,
					     .fetch = fetch },
			     asker);
	return tables;
}

const struct code_chunk *binaries_code(struct binaries *binaries, struct mapping *mapping,
				       struct contents *contents, uint64_t offset,
				       struct asker *asker)
{
	struct code_chunk *chunk;

	offset -= offset % CODE_CHUNK_BYTES;
	pthread_mutex_lock(&binaries->lock);
	HASH_FIND(hh, contents->chunks, &offset, sizeof(offset), chunk);
	if (!chunk) {
		chunk = NEW(struct code_chunk);
		chunk->offset = offset;
		HASH_ADD(hh, contents->chunks, offset, sizeof(offset), chunk);
		contents->bytes += CODE_CHUNK_BYTES;
		registry_trim(binaries,
			      contents->bytes > binaries->limit_bytes + TABLE_MAX_BYTES / 4
				      ? NULL
				      : mapping->binary);
	}
	bool is_read = chunk->data;
	bool is_due = !is_read && claim(&chunk->fetch, RETRY_NS, asker);
	pthread_mutex_unlock(&binaries->lock);

	if (is_due)
		loader_start(&(struct load){ LOAD_CODE, binaries, mapping, contents, chunk,
					     &chunk->fetch },
			     asker);
	return is_read ? chunk : NULL;
}

void binaries_sweep(struct binaries *binaries, int64_t now_ns)
{
	struct binary *binary, *next;

	pthread_mutex_lock(&binaries->lock);
	/* Files are in the order of their last use. */
	while (binaries->files && now_ns - binaries->files->used_ns > UNUSED_NS)
		forget_file(binaries, binaries->files);
	HASH_ITER (hh, binaries->all, binary, next) {
		if (!binary->references) {
			HASH_DEL(binaries->all, binary);
			binary_free(binary);
		} else if (now_ns - binary->used_ns > UNUSED_NS) {
			contents_put(TAKE(binary->contents));
		}
	}
	pthread_mutex_unlock(&binaries->lock);
}

void binaries_status(struct binaries *binaries, json_object *status)
{
	json_object *section = json_section(status, "binaries");

	pthread_mutex_lock(&binaries->lock);
	json_set_int(section, "count", HASH_COUNT(binaries->all));
	json_set_int(section, "table_bytes", loaded_bytes(binaries));
	json_set_int(section, "max_table_bytes", binaries->limit_bytes);
	json_set_int(section, "loads", binaries->loads);
	json_set_int(section, "evictions", binaries->evictions);
	json_set_int(section, "unreadable", binaries->failures);
	pthread_mutex_unlock(&binaries->lock);
}

#include "daemon/store/dictionary.h"

#include <errno.h>
#include <stdio.h>

#include "common/index.h"

void dictionary_init(struct dictionary *dictionary)
{
	ARRAY_PUSH(dictionary->text, '\0');
	for (int i = 0; i < NODE_FIRST; i++)
		ARRAY_PUSH(dictionary->nodes, (struct profile_node){ UINT32_MAX, i });
	ARRAY_PUSH(dictionary->tasks, (struct stored_task){ 0 });
}

void dictionary_deinit(struct dictionary *dictionary)
{
	free(dictionary->text.items);
	free(dictionary->binaries.items);
	free(dictionary->frames.items);
	free(dictionary->nodes.items);
	free(dictionary->tasks.items);
	*dictionary = (struct dictionary){ 0 };
}

struct dictionary_mark dictionary_mark(const struct dictionary *dictionary)
{
	return (struct dictionary_mark){
		.text = dictionary->text.count,
		.binaries = dictionary->binaries.count,
		.frames = dictionary->frames.count,
		.nodes = dictionary->nodes.count,
		.tasks = dictionary->tasks.count,
	};
}

size_t dictionary_bytes(const struct dictionary *dictionary)
{
	return ARRAY_BYTES(dictionary->text) + ARRAY_BYTES(dictionary->binaries) +
	       ARRAY_BYTES(dictionary->frames) + ARRAY_BYTES(dictionary->nodes) +
	       ARRAY_BYTES(dictionary->tasks);
}

struct binary_id dictionary_binary(const struct dictionary *dictionary, uint32_t binary)
{
	const struct stored_binary *stored = &dictionary->binaries.items[binary];
	struct binary_id id = {
		.key = stored->key,
		.kind = stored->kind,
		.path = dictionary_text(dictionary, stored->path),
		.text_address = stored->text_address,
		.text_bytes = stored->text_bytes,
		.text_offset = stored->text_offset,
	};

	snprintf(id.build_id, sizeof(id.build_id), "%s",
		 dictionary_text(dictionary, stored->build_id));
	return id;
}

uint64_t dictionary_seed(int64_t epoch, struct dictionary_mark from)
{
	return XXH3_64bits_withSeed(&from, sizeof(from), epoch);
}

static void pack_numbers(blob *out, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		blob_number(out, numbers[i]);
}

#define PACK(out, ...)                                                                             \
	pack_numbers(out, (uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

void dictionary_pack(const struct dictionary *dictionary, int64_t epoch,
		     struct dictionary_mark from, blob *out)
{
	struct dictionary_mark to = dictionary_mark(dictionary);

	blob_number(out, to.text - from.text);
	blob_bytes(out, dictionary->text.items + from.text, to.text - from.text);
	blob_number(out, to.binaries - from.binaries);
	for (uint32_t i = from.binaries; i < to.binaries; i++) {
		const struct stored_binary *binary = &dictionary->binaries.items[i];

		PACK(out, binary->key, binary->kind, binary->build_id, binary->path,
		     binary->text_address, binary->text_bytes, binary->text_offset);
	}
	blob_number(out, to.frames - from.frames);
	for (uint32_t i = from.frames; i < to.frames; i++) {
		const struct stored_frame *frame = &dictionary->frames.items[i];

		PACK(out, frame->address, frame->binary, frame->name);
	}
	blob_number(out, to.nodes - from.nodes);
	for (uint32_t i = from.nodes; i < to.nodes; i++)
		PACK(out, i - 1 - dictionary->nodes.items[i].parent,
		     dictionary->nodes.items[i].frame);
	blob_number(out, to.tasks - from.tasks);
	for (uint32_t i = from.tasks; i < to.tasks; i++) {
		const struct stored_task *task = &dictionary->tasks.items[i];

		PACK(out, task->pid, task->tid, task->uid, task->comm, task->process_comm,
		     task->cgroup);
	}
	blob_seal(out, dictionary_seed(epoch, from));
}

static uint32_t read_below(struct cursor *cursor, uint64_t limit)
{
	uint64_t value = cursor_uleb(cursor);

	if (value < limit)
		return value;
	cursor_fail(cursor);
	return 0;
}

/* Every record takes a byte at least, which bounds what a chunk can make us allocate. */
static uint32_t read_count(struct cursor *cursor)
{
	return read_below(cursor, MIN(cursor_left(cursor), INT32_MAX));
}

static void unpack_text(struct dictionary *dictionary, struct cursor *cursor)
{
	uint32_t bytes = read_count(cursor);
	const uint8_t *text = cursor_take(cursor, bytes);

	if (!text || !bytes)
		return;
	if (text[bytes - 1])
		cursor_fail(cursor);
	ARRAY_RESERVE(dictionary->text, dictionary->text.count + bytes);
	memcpy(dictionary->text.items + dictionary->text.count, text, bytes);
	dictionary->text.count += bytes;
}

int dictionary_unpack(struct dictionary *dictionary, int64_t epoch, const void *data, size_t bytes)
{
	struct cursor in =
		blob_open(data, bytes, dictionary_seed(epoch, dictionary_mark(dictionary)));

	unpack_text(dictionary, &in);
	for (uint32_t left = read_count(&in); left && !in.failed; left--) {
		struct stored_binary binary = { .key = cursor_uleb(&in) };

		binary.kind = read_below(&in, BINARY_MARKER + 1);
		binary.build_id = read_below(&in, dictionary->text.count);
		binary.path = read_below(&in, dictionary->text.count);
		binary.text_address = cursor_uleb(&in);
		binary.text_bytes = cursor_uleb(&in);
		binary.text_offset = cursor_uleb(&in);
		ARRAY_PUSH(dictionary->binaries, binary);
	}
	for (uint32_t left = read_count(&in); left && !in.failed; left--) {
		struct stored_frame frame = { .address = cursor_uleb(&in) };

		frame.binary = read_below(&in, dictionary->binaries.count);
		frame.name = read_below(&in, dictionary->text.count);
		ARRAY_PUSH(dictionary->frames, frame);
	}
	for (uint32_t left = read_count(&in); left && !in.failed; left--) {
		uint32_t id = dictionary->nodes.count;
		struct profile_node node = { .parent = id - 1 - read_below(&in, id) };

		node.frame = read_below(&in, dictionary->frames.count);
		ARRAY_PUSH(dictionary->nodes, node);
	}
	for (uint32_t left = read_count(&in); left && !in.failed; left--) {
		struct stored_task task = { .pid = cursor_uleb(&in) };

		task.tid = cursor_uleb(&in);
		task.uid = cursor_uleb(&in);
		task.comm = read_below(&in, dictionary->text.count);
		task.process_comm = read_below(&in, dictionary->text.count);
		task.cgroup = read_below(&in, dictionary->text.count);
		ARRAY_PUSH(dictionary->tasks, task);
	}
	return in.failed || cursor_left(&in) ? -EBADMSG : 0;
}

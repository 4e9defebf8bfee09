/* Buckets and dictionary chunks, as a damaged store would hold them but with checksums that fit. */
#include <assert.h>

#include "daemon/store/bucket.h"
#include "daemon/store/dictionary.h"

static struct entry total_of(struct bucket_reader *reader)
{
	struct entry total = { 0 };

	while (bucket_next(reader)) {
		assert(reader->entry.time_s >= reader->bucket.first_s);
		assert(reader->entry.time_s <= reader->bucket.last_s);
		total.count += reader->entry.count;
		total.weight += reader->entry.weight;
	}
	return total;
}

/* Whatever can be read can be summed, and the sum keeps the totals. */
static void try_bucket(const uint8_t *data, size_t size, int level)
{
	struct bucket_writer given = { .bucket = { 1, level, 600, 659 } };
	struct bucket_writer sum = { .bucket = { 1, level + 1, 600, 659 } };

	blob_bytes(&given.out, data, size);
	bucket_finish(&given);

	struct bucket_reader first = bucket_open(&given.bucket, given.out.items, given.out.count);
	struct bucket_reader pair[] = { first, first };
	struct entry total = total_of(&first);
	int error = bucket_merge(&sum, pair, ARRAY_SIZE(pair));

	assert(!error == !first.cursor.failed);
	if (!error) {
		struct bucket_reader reader =
			bucket_open(&sum.bucket, sum.out.items, sum.out.count);
		struct entry twice = total_of(&reader);

		assert(!reader.cursor.failed);
		assert(twice.count == 2 * total.count && twice.weight == 2 * total.weight);
	}
	free(given.out.items);
	free(sum.out.items);
}

/* Whatever is accepted refers only to what exists. */
static void try_chunk(const uint8_t *data, size_t size)
{
	struct dictionary dictionary = { 0 };
	blob chunk = { 0 };

	dictionary_init(&dictionary);
	blob_bytes(&chunk, data, size);
	blob_seal(&chunk, dictionary_seed(1, DICTIONARY_START));
	if (dictionary_unpack(&dictionary, 1, chunk.items, chunk.count) == 0) {
		for (size_t i = NODE_FIRST; i < dictionary.nodes.count; i++) {
			struct profile_node node = dictionary.nodes.items[i];

			assert(node.parent < i && node.frame < dictionary.frames.count);
		}
		ARRAY_FOREACH (frame, dictionary.frames) {
			assert(frame->binary < dictionary.binaries.count);
			assert(strlen(dictionary_text(&dictionary, frame->name)) < size);
			assert(strlen(dictionary_binary(&dictionary, frame->binary).path) < size);
		}
		ARRAY_FOREACH (task, dictionary.tasks)
			assert(MAX(MAX(task->comm, task->process_comm), task->cgroup) <
			       dictionary.text.count);
	}
	dictionary_deinit(&dictionary);
	free(chunk.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_bucket(data, size, 0);
	try_bucket(data, size, 1);
	try_chunk(data, size);
	return 0;
}

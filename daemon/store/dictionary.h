/*
 * What the numbers in an epoch's buckets stand for. A dictionary only grows, so it is saved as a
 * run of chunks, each with what was added since the one before. Strings are offsets into `text`,
 * where 0 is "".
 */
#pragma once

#include "daemon/stack.h"
#include "daemon/store/blob.h"

/* The two roots of the prefix tree, which have no frame. */
#define NODE_WHOLE 0
#define NODE_TRUNCATED 1
#define NODE_FIRST 2

struct stored_binary {
	uint64_t key;
	uint32_t kind, build_id, path;
	uint64_t text_address, text_bytes, text_offset;
};

struct stored_frame {
	uint64_t address;
	uint32_t binary;
	uint32_t name; /* 0 if the names layer is to be asked */
};

struct stored_task {
	uint64_t key; /* not saved */
	uint32_t pid, tid, uid;
	uint32_t comm, process_comm, cgroup;
};

struct dictionary {
	ARRAY(char) text;
	ARRAY(struct stored_binary) binaries;
	ARRAY(struct stored_frame) frames;
	ARRAY(struct profile_node) nodes;
	ARRAY(struct stored_task) tasks;
};

/* How far a dictionary had grown. */
struct dictionary_mark {
	uint32_t text, binaries, frames, nodes, tasks;
};

/* Of a dictionary that holds only what every one does: "", the roots and TASK_GAP. */
#define DICTIONARY_START ((struct dictionary_mark){ .text = 1, .nodes = NODE_FIRST, .tasks = 1 })

/* The arrays must be empty, but may have room reserved. */
void dictionary_init(struct dictionary *dictionary);
void dictionary_deinit(struct dictionary *dictionary);

struct dictionary_mark dictionary_mark(const struct dictionary *dictionary);
size_t dictionary_bytes(const struct dictionary *dictionary);

static inline const char *dictionary_text(const struct dictionary *dictionary, uint32_t offset)
{
	return dictionary->text.items + offset;
}

/* The path is borrowed from the dictionary. */
struct binary_id dictionary_binary(const struct dictionary *dictionary, uint32_t binary);

/* Packs what was added after the mark. */
void dictionary_pack(const struct dictionary *dictionary, int64_t epoch,
		     struct dictionary_mark from, blob *out);

/* Appends the next chunk. Returns 0, or -EBADMSG, after which the dictionary is of no use. */
int dictionary_unpack(struct dictionary *dictionary, int64_t epoch, const void *data, size_t bytes);

/* What a chunk that follows the mark is sealed with. */
uint64_t dictionary_seed(int64_t epoch, struct dictionary_mark from);

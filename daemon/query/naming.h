/*
 * Turns a dictionary's frames into a profile's. Addresses in one function become one frame, at the
 * lowest of them, unless lines are wanted. With inlined functions one address becomes several.
 */
#pragma once

#include "common/index.h"
#include "daemon/query/query.h"
#include "daemon/store/dictionary.h"

/* The frames of the profile that one frame of the dictionary is, outermost first. */
struct chain {
	uint32_t start; /* in `links` */
	uint32_t count; /* 0 until it is named */
};

/* What makes two frames the same. Strings are the profile's, and compared by address. */
struct frame_key {
	const char *name, *file;
	uint64_t address;
	uint32_t binary, line, flags, zero;
};

struct binary_key {
	uint64_t key;
	enum binary_kind kind;
};

struct naming {
	struct query *query;
	struct profile *profile;
	bool inlined, lines;
	int64_t deadline_ns;
	size_t limit_bytes;

	/* Beside the profile's frames and binaries. */
	ARRAY(struct frame_key) frame_keys;
	ARRAY(struct binary_key) binary_keys;
	struct index frame_index, binary_index;

	const struct dictionary *dictionary;
	struct chain *chains; /* by the dictionary's frame */
	ARRAY(uint32_t) links;
};

#define MARKER_TRUNCATED "[truncated]"
#define MARKER_OMITTED "[omitted]"

void naming_deinit(struct naming *naming);

void naming_start_epoch(struct naming *naming, const struct dictionary *dictionary);

/*
 * Names the frames of the flagged nodes and of their ancestors, which get flagged too. Once
 * naming_bytes() is past the limit, new frames become MARKER_OMITTED.
 */
void naming_resolve(struct naming *naming, bool *wanted_nodes, size_t limit_bytes);

uint32_t naming_marker(struct naming *naming, const char *name);

/* The profile's binary as the store knows it. */
struct binary_id naming_binary_id(const struct naming *naming, uint32_t binary);

size_t naming_bytes(const struct naming *naming);

/* "libc.so.6" */
const char *binary_short_name(const char *path);

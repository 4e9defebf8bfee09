/* An ELF file that was sampled, shared by all copies of it. */
#pragma once

#include <stdatomic.h>
#include <uthash.h>

#include "daemon/binary/tables.h"

#define CODE_CHUNK_BYTES (32 * KIB)

/* Something that an errand fetches. */
struct fetch {
	int64_t started_ns; /* 0 if never */
	bool running;
};

struct code_chunk {
	uint64_t offset; /* in the file; a multiple of CODE_CHUNK_BYTES */
	struct fetch fetch;
	uint8_t *data; /* NULL until it is read, then unchanging */
	size_t bytes;
	UT_hash_handle hh;
};

/* All that is loaded of a binary. It is dropped when memory is short, and loaded again on demand.
 */
struct contents {
	atomic_uint references;
	struct tables tables;

	/* The rest is under the lock of struct binaries. */
	struct tables *debug_tables; /* NULL until a debug file gave some, then unchanging */
	struct fetch debug_fetch;
	struct code_chunk *chunks;
	size_t bytes;
};

struct binary {
	struct binary_id id;
	struct layout layout;
	int memfd; /* the vDSO's image, or -1 */
	/* Unique among binaries. It changes when better tables come, which outdates cached rules.
	 */
	_Atomic uint64_t serial;
	atomic_uint references; /* at 0 it waits for binaries_sweep() */

	/* The rest is under the lock of struct binaries. */
	struct binary_key {
		uint64_t id, file_bytes; /* a stripped copy has the same ID, but fewer tables */
	} key;
	struct contents *contents;
	struct fetch contents_fetch;
	const char *unwind_source, *unwind_advice;
	int64_t used_ns, offered_ns;
	UT_hash_handle hh;
};

/* Identifies a file, which may block for good. Returns NULL with -errno in `error`. */
struct binary *binary_new(int fd, const char *path, int *error);
void binary_free(struct binary *binary);
void binary_renew_serial(struct binary *binary);

/* Loads the tables, which may block for good. */
struct contents *contents_new(const struct binary *binary, int fd);
void contents_put(struct contents *contents);
DEFINE_CLEANUP(struct contents *, contents_put)

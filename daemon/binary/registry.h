/* What binaries.c, which answers at once, shares with loader.c, which reads files on errands. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "daemon/binary/binaries.h"

/* A file that was read lately, under the name that the kernel's records give it. */
struct known_file {
	uint64_t key; /* a hash of device, inode, generation and path */
	struct file_stamp stamp;
	int64_t checked_ns; /* CLOCK_REALTIME: it was unchanged until then. 0 if nothing follows. */
	int64_t used_ns;
	struct binary *binary;
	UT_hash_handle hh;
};

struct binaries {
	const struct config *config;
	void (*sighted)(void *context, const struct binary_sighting *sighting);
	void *context;
	size_t limit_bytes;

	pthread_mutex_t lock;
	struct binary *all;
	struct known_file *files;
	struct binary *foreign_vdso; /* the last one that was read from a process */
	uint64_t loads, evictions, failures;
	sem_t turn;
};

enum load_kind {
	LOAD_BINARY,
	LOAD_SIGHTING,
	LOAD_CONTENTS,
	LOAD_DEBUG_TABLES,
	LOAD_CODE,
};

struct load {
	enum load_kind kind;
	struct binaries *binaries;
	struct mapping *mapping;
	struct contents *contents; /* for debug tables and code */
	struct code_chunk *chunk;
	struct fetch *fetch; /* marked as no longer running at the end */
	struct origin origin;
	unsigned word_bytes;
};

/* Copies the load and takes its own references. Call it without the lock. */
void loader_start(const struct load *load, const struct asker *asker);

/* These need the lock. */
struct known_file *registry_find_file(struct binaries *binaries, const struct mapping *mapping);
void registry_add_file(struct binaries *binaries, const struct mapping *mapping,
		       const struct file_stamp *stamp, int64_t checked_ns, struct binary *binary);
/* Binds the mapping if its file is known to have been unchanged when it was mapped. */
bool registry_bind_known(struct binaries *binaries, struct mapping *mapping);
void registry_bind(struct mapping *mapping, struct binary *binary, const struct file_stamp *stamp);
/* Drops the least recently used contents, but not those of `spared`, until the rest fit. */
void registry_trim(struct binaries *binaries, const struct binary *spared);

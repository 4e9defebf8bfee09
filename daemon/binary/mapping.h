/*
 * Executable memory that a process mapped, shared with its forks. Nothing is read until a sample
 * lands in it; binaries.h then finds its binary.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/stack.h"

enum mapping_state {
	MAPPING_NEW,
	MAPPING_LOADING,
	MAPPING_BINARY, /* for good */
	MAPPING_JIT,	/* for good: anonymous memory, or a file that is not ELF */
	MAPPING_FAILED,
};

/* What tells that a file is still the one that was read. */
struct file_stamp {
	uint64_t device, inode;
	int64_t bytes, modified_ns, changed_ns;
};

struct mapping {
	atomic_uint references;
	uint64_t serial;
	uint64_t start, end, offset;
	uint64_t device, inode, generation; /* the generation is 0 if unknown */
	int64_t mapped_ns;		    /* CLOCK_REALTIME */
	bool is_vdso;
	struct binary_id unread; /* what its frames belong to while there is no binary */

	_Atomic(enum mapping_state) state;
	int64_t tried_ns;      /* under the lock of struct binaries */
	struct binary *binary; /* these two are set before the state is MAPPING_BINARY */
	struct file_stamp stamp;
	char path[];
};

/* Copies start, end, offset, device, inode, generation and mapped_ns from `fields`. */
struct mapping *mapping_new(const struct mapping *fields, const char *path);
struct mapping *mapping_get(struct mapping *mapping);
void mapping_put(struct mapping *mapping);
DEFINE_CLEANUP(struct mapping *, mapping_put)

/* The memory of all mappings. */
size_t mappings_bytes(void);

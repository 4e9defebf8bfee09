/*
 * A process's executable memory at one moment. Its mappings stay once a sample holds it.
 *
 * It has two layers: what the kernel's records have told us, over what /proc showed of a process
 * that we did not see start. The second is read in the background, and samples wait for it.
 */
#pragma once

#include "daemon/binary/mapping.h"
#include "daemon/binary/origin.h"

#define SPACE_MAX_REGIONS 16384

/* What is left of a mapping that later ones may have covered in part. */
struct region {
	uint64_t start, end;
	struct mapping *mapping;
};

/* Ascending, and without overlaps. */
struct regions {
	ARRAY(struct region) list;
};

enum snapshot_state {
	SNAPSHOT_UNREAD,
	SNAPSHOT_READING,
	SNAPSHOT_READY,
	SNAPSHOT_FAILED,
};

struct snapshot {
	atomic_uint references;
	_Atomic(enum snapshot_state) state;
	struct regions regions; /* set before the state is SNAPSHOT_READY */

	/* The reader's: whose memory it shows. A fork shares its parent's. */
	pid_t pid;
	uint64_t image;
};

struct space {
	atomic_uint references;
	uint64_t image; /* the same from one exec or fork to the next, and never again */
	pid_t relatives[ORIGIN_RELATIVES];
	struct jit_process *jit;
	struct regions recorded;
	struct snapshot *snapshot; /* NULL if the records tell all */
	int64_t first_sample_ns;   /* the reader's; since the last change */
	/* Where the first thread's frames begin, once a worker has seen it. */
	_Atomic uint64_t stack_top;
};

/* Takes its own reference to the mapping. */
void regions_insert(struct regions *regions, struct mapping *mapping);
void regions_cut(struct regions *regions, uint64_t start, uint64_t end);
void regions_deinit(struct regions *regions);

struct snapshot *snapshot_new(pid_t pid, uint64_t image);
struct snapshot *snapshot_get(struct snapshot *snapshot);
void snapshot_put(struct snapshot *snapshot);

/* Empty, with a new image number. Takes over the reference to `jit`. */
struct space *space_new(struct jit_process *jit);
/* Gives `space` the memory of another. */
void space_inherit(struct space *space, const struct space *from);
/* Replaces *space by a copy if another holds it too, and returns it. */
struct space *space_edit(struct space **space);
struct space *space_get(struct space *space);
void space_put(struct space *space);

/* NULL if no code is known there. */
const struct region *space_find(const struct space *space, uint64_t address);

/* True until the snapshot has been read or given up on. */
bool space_is_pending(const struct space *space);

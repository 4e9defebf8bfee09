/* Reads all rings and delivers their records in time order. */
#pragma once

#include "daemon/capture/source.h"

struct merge {
	ARRAY(struct pending_record) records;
	uint64_t scratch[RECORD_MAX_BYTES / sizeof(uint64_t)];
};

/*
 * Delivers the records up to that time, which must have been read from the clock before the call:
 * then no CPU can still be holding back the cause of something that another has reported.
 * True if the ring of a CPU of `tracking` was full, in which case the intake has been told.
 */
bool merge_drain(struct merge *merge, struct source *sources, const struct source *tracking,
		 int64_t until_ns);

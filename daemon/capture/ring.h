/* One perf event and its ring. Positions count bytes since the start, and never wrap. */
#pragma once

#include <linux/perf_event.h>

#include "common/util.h"

#define RECORD_MAX_BYTES (64 * KIB)

struct ring {
	int fd;				   /* -1 while it is closed */
	struct perf_event_mmap_page *page; /* NULL likewise */
	const uint8_t *data;
	size_t bytes;
	uint64_t tail;
};

/* perf_event_open(2) with close-on-exec. Returns a descriptor or -errno. */
int event_open(struct perf_event_attr *attr, int target, int cpu, unsigned long flags);

/* Takes over the descriptor. Returns 0 or -errno. */
int ring_map(struct ring *ring, int fd, size_t bytes);
void ring_close(struct ring *ring);

/* How far the kernel has written. */
uint64_t ring_head(const struct ring *ring);

/* Lets the kernel write over all that lies before ring->tail. */
void ring_release(struct ring *ring);

/* The 8 bytes there; records are aligned, so these never straddle the end. */
static inline const void *ring_at(const struct ring *ring, uint64_t position)
{
	return ring->data + (position & (ring->bytes - 1));
}

/* The record there, in one piece. `scratch`, of RECORD_MAX_BYTES, is used if it wraps. */
const struct perf_event_header *ring_record(const struct ring *ring, uint64_t position,
					    void *scratch);

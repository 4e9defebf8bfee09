#include "daemon/capture/merge.h"

/* A mapping's record, with the longest path, and the record of a loss before it. */
#define TRACKING_MAX_BYTES (PATH_MAX + 256)
#define PREFETCH_RECORDS 4

struct pending_record {
	int64_t time_ns;
	uint64_t position;
	struct source *source;
	unsigned cpu;
	bool ends_full_ring;
};

static int64_t record_time_ns(const struct source *source, const struct ring *ring,
			      uint64_t position, struct record_header header)
{
	uint64_t type = source->spec.attr.sample_type;
	int64_t time_ns;

	/* A sample has it after its task. Other records have it last, or before the CPU. */
	if (header.type == PERF_RECORD_SAMPLE)
		position += type & PERF_SAMPLE_IP ? 24 : 16;
	else
		position += header.size - (type & PERF_SAMPLE_CPU ? 16 : 8);
	ring_read(ring, position, &time_ns, sizeof(time_ns));
	return time_ns;
}

/* A sample's fields are at its start, and the length of its stack is just before the next one. */
static void prefetch_record(const struct ring *ring, uint64_t position)
{
	for (int offset = -64; offset < 384; offset += 64)
		__builtin_prefetch(ring_at(ring, position + offset));
}

static void gather(struct merge *merge, struct source *source, unsigned cpu, size_t largest_bytes,
		   int64_t until_ns)
{
	struct ring *ring = &source->cpus[cpu].ring;
	uint64_t head = ring_head(ring), first = ring->tail;
	bool is_full = ring->bytes - (head - first) <= largest_bytes;

	while (ring->tail < head) {
		struct record_header header = ring_header(ring, ring->tail);
		int64_t time_ns = record_time_ns(source, ring, ring->tail, header);

		/* Each sample is on pages of its own, and most are as long as the one before. */
		prefetch_record(ring, ring->tail + PREFETCH_RECORDS * header.size);
		if (time_ns > until_ns || !header.size)
			break;
		ARRAY_PUSH(merge->records,
			   (struct pending_record){ time_ns, ring->tail, source, cpu });
		ring->tail += header.size;
	}
	if (is_full && ring->tail > first)
		merge->records.items[merge->records.count - 1].ends_full_ring = true;
}

static int compare_records(const void *left, const void *right)
{
	const struct pending_record *a = left, *b = right;

	return COMPARE(a->time_ns, b->time_ns) ?: COMPARE(a->position, b->position);
}

bool merge_drain(struct merge *merge, struct source *sources, const struct source *tracking,
		 int64_t until_ns)
{
	bool lost_track = false;

	merge->records.count = 0;
	for (struct source *source = sources; source; source = source->next) {
		for (unsigned cpu = 0; cpu < source->scope->cpu_count; cpu++) {
			if (source->cpus[cpu].ring.page)
				gather(merge, source, cpu,
				       source == tracking ? TRACKING_MAX_BYTES
							  : RECORD_MAX_BYTES + 64,
				       until_ns);
		}
	}
	ARRAY_SORT(merge->records, compare_records);
	ARRAY_FOREACH (record, merge->records) {
		struct source *source = record->source;
		const struct ring *ring = &source->cpus[record->cpu].ring;

		source_deliver(source, record->cpu,
			       ring_record(ring, record->position, merge->scratch),
			       record->time_ns);
		if (record->ends_full_ring && source == tracking) {
			intake_lose_track(source->intake, INT64_MAX);
			lost_track = true;
		} else if (record->ends_full_ring) {
			source_overflowed(source, record->cpu, until_ns);
		}
	}
	for (struct source *source = sources; source; source = source->next) {
		for (unsigned cpu = 0; cpu < source->scope->cpu_count; cpu++) {
			if (source->cpus[cpu].ring.page)
				ring_release(&source->cpus[cpu].ring);
		}
	}
	return lost_track;
}

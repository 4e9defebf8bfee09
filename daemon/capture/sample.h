/* One sample as the kernel wrote it. Its pointers borrow from the record. */
#pragma once

#include "daemon/capture/ring.h"
#include "daemon/unwind/capture.h"

struct sample {
	pid_t pid, tid;
	int64_t time_ns; /* CLOCK_MONOTONIC */
	uint32_t cpu;
	uint64_t period, cgroup_id;
	const uint8_t *raw; /* a tracepoint's fields; not kept past the source's `sample` hook */
	size_t raw_bytes;
	const record_word *kernel_chain; /* innermost first */
	size_t kernel_depth;
	struct user_capture user;

	/* What it stands for. The source's hooks may change these. */
	uint64_t count, weight;
	uint64_t cookie;
};

/* Every source has these fields, so that each record's time is in a known place. */
#define SAMPLE_TYPE_BASE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

/* Reads a PERF_RECORD_SAMPLE. False if it is malformed. */
bool sample_decode(struct sample *sample, const struct perf_event_attr *attr,
		   const struct record_header *record);

/* How many bytes sample_copy() needs for what the pointers lead to; a multiple of 8. */
size_t sample_payload_bytes(const struct sample *sample);
void sample_copy(struct sample *to, const struct sample *from, void *payload);

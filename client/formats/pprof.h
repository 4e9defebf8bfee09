/* The profile format of https://github.com/google/pprof, which fleet back ends take as well. */
#pragma once

#include "common/profile.h"

struct pprof_label {
	const char *key, *value;
};

/* All zeros is the plainest profile. */
struct pprof_options {
	const struct pprof_label *labels; /* put on every sample */
	size_t label_count;
	bool task_labels; /* comm, pid, tid, uid, unit and so on, as far as the tasks have them */
	bool gzip;
	int64_t offset_ns; /* added to the time */
	/* The samples to encode, by index; NULL is all. Only what they refer to is written. */
	const uint32_t *samples;
	size_t sample_count;
};

/* IDs run from 1 without gaps, and the time and duration are the coverage's. Free the result. */
uint8_t *pprof_encode(const struct profile *profile, const struct pprof_options *options,
		      size_t *bytes);

/* Free the result. */
uint8_t *gzip_compress(const void *data, size_t bytes, size_t *compressed_bytes);

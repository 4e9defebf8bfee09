/* The cursor file: how far the receiver has got, and counts of what happened on the way. */
#pragma once

#include "client/push/batch.h"

struct position {
	int64_t done_s;	   /* all before this is settled */
	int64_t covered_s; /* the end of the last answer, which a long bucket can take past done_s
			    */

	/* A window from done_s that took several requests, of which some are settled. */
	int64_t window_until_s; /* 0 if there is none */
	struct sample_key after;
	int64_t ordinal; /* how many */

	int64_t sent_requests, sent_samples, sent_bytes;
	int64_t rejected_requests, rejected_samples;
	int64_t expired_s; /* passed over for their age */
};

struct cursor_file {
	char *path;
	int lock;
};

/* Locks it and reads it. One that is missing or empty leaves `position` alone. Logs a failure. */
bool cursor_file_open(struct cursor_file *file, const char *path, struct position *position);
void cursor_file_close(struct cursor_file *file);

/* Replaces it whole and durably. Returns 0 or -errno. */
int cursor_file_save(const struct cursor_file *file, const struct position *position);

/*
 * A bucket holds the counts of one series over a stretch of time, by task and stack. At level 0
 * each entry has its own second. A bucket of a higher level is the sum of buckets of the level
 * below, and all of it counts as its first second.
 */
#pragma once

#include "daemon/store/blob.h"

#define BUCKET_LEVELS 4
#define BUCKET_MAX_SECONDS 60 /* of level 0, which never crosses the end of a minute */

/* The resolution of each level. A bucket lies within one aligned period of the next level. */
extern const int64_t bucket_resolution_s[BUCKET_LEVELS];

/* Entries of this task are gaps: `count` samples were lost and `weight` were thinned. */
#define TASK_GAP 0

struct bucket {
	int64_t epoch; /* whose dictionary the tasks and nodes are in */
	int level;
	int64_t first_s, last_s;
};

bool bucket_valid(const struct bucket *bucket);

struct entry {
	uint32_t task, node;
	int64_t time_s;
	uint64_t count, weight;
};

#define ENTRY_KEY_BYTES offsetof(struct entry, count)

/* Entries are packed in this order, each as a difference from the one before. */
int entry_compare(const void *left, const void *right);

struct bucket_writer {
	struct bucket bucket;
	blob out;
	uint32_t task, node;
	uint64_t usual_weight;
};

void bucket_write(struct bucket_writer *writer, const struct entry *entry);
void bucket_finish(struct bucket_writer *writer);

struct bucket_reader {
	struct bucket bucket;
	struct cursor cursor;
	struct entry entry;
	uint64_t usual_weight;
};

struct bucket_reader bucket_open(const struct bucket *bucket, const void *data, size_t bytes);

/* Steps to the next entry. False at the end, or with cursor.failed set if the bytes are bad. */
bool bucket_next(struct bucket_reader *reader);

/* Writes the sum of buckets that were just opened. Returns 0 or -EBADMSG. */
int bucket_merge(struct bucket_writer *writer, struct bucket_reader *readers, size_t count);

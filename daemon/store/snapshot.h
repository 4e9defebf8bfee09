/*
 * The history as it was at one moment: what is on disk and what is not yet, each sample once.
 * For one thread. The first error sticks, and later calls find nothing.
 */
#pragma once

#include "common/request.h"
#include "daemon/store/bucket.h"
#include "daemon/store/dictionary.h"
#include "daemon/store/store.h"

struct snapshot;

struct snapshot *snapshot_open(struct store *store);

/* Returns 0 or the error. After -EBADMSG the store sets its file aside. */
int snapshot_close(struct snapshot *snapshot);

struct event_span {
	char event[128];
	int64_t since_s, until_s;
};

typedef ARRAY(struct event_span) event_spans;

/* Each event that has history. Free the items. */
event_spans snapshot_events(struct snapshot *snapshot);

struct found_bucket {
	struct bucket bucket;
	int64_t id;
	const struct unsaved *unsaved; /* or else it is on disk */
};

typedef ARRAY(struct found_bucket) found_buckets;

/*
 * The buckets of the selection's event and window, each epoch's together; entries outside the
 * coverage are to be skipped. Unless the finest are wanted, a sum stands in for the buckets below
 * it. Fills in the coverage but for `lost` and `thinned`. Free the items.
 *
 * Where an end of the window moves to depends on that end alone, so adjacent windows stay adjacent.
 */
found_buckets snapshot_find(struct snapshot *snapshot, const struct selection *selection,
			    bool finest, struct coverage *coverage);

/* Lasts until the next call. NULL after an error. */
const struct dictionary *snapshot_dictionary(struct snapshot *snapshot, int64_t epoch);

/* Lasts until the next call. If it fails, or refers to what is not there, call snapshot_damaged().
 */
struct bucket_reader snapshot_read(struct snapshot *snapshot, const struct found_bucket *found);
void snapshot_damaged(struct snapshot *snapshot);

/*
 * The walk that every query makes: through the selected entries of a snapshot, an epoch at a time.
 *
 *	scan_begin();
 *	while (scan_next_epoch())
 *		while (scan_next())
 *			use scan->reader.entry, whose numbers are in scan->dictionary;
 *	scan_end();
 */
#pragma once

#include <regex.h>

#include "daemon/query/naming.h"
#include "daemon/store/snapshot.h"

struct scan {
	struct query *query;
	const struct selection *selection;
	struct naming naming;
	struct coverage coverage;
	size_t limit_bytes; /* for the answer */
	bool with_gaps;	    /* entries of TASK_GAP are given too */
	int error;

	const struct dictionary *dictionary;
	struct bucket_reader reader;

	struct snapshot *snapshot;
	found_buckets buckets;
	size_t epoch_start, epoch_end, next; /* in `buckets` */
	uint8_t *verdicts;		     /* by task */
	bool *matches;			     /* by node; NULL lets all pass */
	regex_t pattern;
	bool has_pattern, large;
	bool rewound; /* gaps are passed over, so that they count once */
};

/* scan_end() follows, even after an error. Frames go into the profile. */
void scan_begin(struct scan *scan, struct query *query, const struct selection *selection,
		bool finest, struct profile *profile);
bool scan_next_epoch(struct scan *scan);
bool scan_next(struct scan *scan);

/* Goes back to the start of the epoch. */
void scan_rewind(struct scan *scan);

/* False after an error, or once the query is cancelled. */
bool scan_may_go_on(struct scan *scan);

/* Returns 0, or -errno with the query's error filled in. `naming` lasts until scan_deinit(). */
int scan_end(struct scan *scan);
void scan_deinit(struct scan *scan);

/* Tells how large the answer has grown. Large ones are built one at a time, so this may wait. */
void scan_account(struct scan *scan, size_t bytes);

void scan_refuse(struct scan *scan, const char *format, ...) __attribute__((format(printf, 2, 3)));

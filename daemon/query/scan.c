#include "daemon/query/scan.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/query/filter.h"

/* How long a query waits for files that have not been read for names yet. */
#define NAMES_WAIT_NS (20 * NS_PER_S)
#define CANCEL_POLL_NS (50 * NS_PER_MS)

enum verdict {
	UNSEEN,
	SELECTED,
	REJECTED,
};

static pthread_mutex_t large_answer = PTHREAD_MUTEX_INITIALIZER;

void scan_refuse(struct scan *scan, const char *format, ...)
{
	va_list arguments;

	if (scan->error)
		return;
	scan->error = -EINVAL;
	va_start(arguments, format);
	vsnprintf(scan->query->error, sizeof(scan->query->error), format, arguments);
	va_end(arguments);
}

static void compile_pattern(struct scan *scan, const char *pattern)
{
	int code = regcomp(&scan->pattern, pattern, REG_EXTENDED | REG_NOSUB);
	char reason[128];

	scan->has_pattern = !code;
	if (code) {
		regerror(code, &scan->pattern, reason, sizeof(reason));
		scan_refuse(scan, "grep is not a regular expression: %s", reason);
	}
}

void scan_begin(struct scan *scan, struct query *query, const struct selection *selection,
		bool finest, struct profile *profile)
{
	size_t limit_bytes = MIN(store_config(query->store)->max_memory_bytes / 6, 512 * MIB);
	const char *bad_number = filter_bad_number(selection);

	*scan = (struct scan){
		.query = query,
		.selection = selection,
		.limit_bytes = limit_bytes,
		.naming = { .query = query,
			    .profile = profile,
			    .deadline_ns = clock_ns(CLOCK_MONOTONIC) + NAMES_WAIT_NS },
		.snapshot = snapshot_open(query->store),
	};
	if (bad_number)
		scan_refuse(scan, "'%.40s' is not a process, thread or user ID", bad_number);
	if (selection->since_s < 0 || selection->until_s < selection->since_s)
		scan_refuse(scan, "the window ends before it starts");
	if (selection->grep)
		compile_pattern(scan, selection->grep);
	if (!scan->error)
		scan->buckets = snapshot_find(scan->snapshot, selection, finest, &scan->coverage);
}

bool scan_may_go_on(struct scan *scan)
{
	if (!scan->error && scan->query->cancelled && *scan->query->cancelled)
		scan->error = -ECANCELED;
	return !scan->error;
}

void scan_account(struct scan *scan, size_t bytes)
{
	while (!scan->large && bytes > scan->limit_bytes / 8 && scan_may_go_on(scan)) {
		struct timespec until = timespec_from_ns(clock_ns(CLOCK_REALTIME) + CANCEL_POLL_NS);

		scan->large = !pthread_mutex_timedlock(&large_answer, &until);
	}
}

static bool fail_as_damaged(struct scan *scan)
{
	snapshot_damaged(scan->snapshot);
	scan->error = -EBADMSG;
	return false;
}

bool scan_next(struct scan *scan)
{
	const struct dictionary *dictionary = scan->dictionary;
	const struct entry *entry = &scan->reader.entry;

	for (;;) {
		while (!bucket_next(&scan->reader)) {
			if (scan->reader.cursor.failed)
				return fail_as_damaged(scan);
			if (scan->next == scan->epoch_end || !scan_may_go_on(scan))
				return false;
			scan->reader =
				snapshot_read(scan->snapshot, &scan->buckets.items[scan->next++]);
		}
		if (entry->task >= dictionary->tasks.count ||
		    entry->node >= dictionary->nodes.count ||
		    (entry->task == TASK_GAP) != (entry->node == NODE_WHOLE))
			return fail_as_damaged(scan);
		if (entry->time_s < scan->coverage.since_s ||
		    entry->time_s >= scan->coverage.until_s)
			continue;
		if (entry->task == TASK_GAP) {
			if (scan->rewound)
				continue;
			scan->coverage.lost += entry->count;
			scan->coverage.thinned += entry->weight;
			if (scan->with_gaps)
				return true;
			continue;
		}

		uint8_t *verdict = &scan->verdicts[entry->task];

		if (*verdict == UNSEEN)
			*verdict = filter_task(scan->selection, dictionary,
					       &dictionary->tasks.items[entry->task])
					   ? SELECTED
					   : REJECTED;
		if (*verdict == SELECTED && (!scan->matches || scan->matches[entry->node]))
			return true;
	}
}

void scan_rewind(struct scan *scan)
{
	scan->next = scan->epoch_start;
	scan->reader = (struct bucket_reader){ 0 };
	scan->rewound = true;
}

static bool chain_matches(struct scan *scan, struct chain chain, uint8_t *verdicts)
{
	for (uint32_t i = 0; i < chain.count; i++) {
		uint32_t frame = scan->naming.links.items[chain.start + i];
		const char *name = scan->naming.profile->frames.items[frame].name;

		if (verdicts[frame] == UNSEEN && scan_may_go_on(scan))
			verdicts[frame] =
				regexec(&scan->pattern, name, 0, NULL, 0) ? REJECTED : SELECTED;
		if (verdicts[frame] == SELECTED)
			return true;
	}
	return false;
}

/* A first pass, so that only the stacks that the other selectors let through are named. */
static void find_matches(struct scan *scan)
{
	const struct dictionary *dictionary = scan->dictionary;
	bool *flags = xcalloc(dictionary->nodes.count, sizeof(*flags));

	while (scan_next(scan))
		flags[scan->reader.entry.node] = true;
	scan_rewind(scan);
	naming_resolve(&scan->naming, flags, scan->limit_bytes / 2);

	AUTO_FREE uint8_t *verdicts = xcalloc(scan->naming.profile->frames.count, 1);

	flags[NODE_WHOLE] = false;
	flags[NODE_TRUNCATED] = !regexec(&scan->pattern, MARKER_TRUNCATED, 0, NULL, 0);
	for (size_t i = NODE_FIRST; i < dictionary->nodes.count; i++) {
		const struct profile_node *node = &dictionary->nodes.items[i];

		flags[i] = flags[i] &&
			   (flags[node->parent] ||
			    chain_matches(scan, scan->naming.chains[node->frame], verdicts));
	}
	scan->matches = flags;
}

bool scan_next_epoch(struct scan *scan)
{
	free(TAKE(scan->verdicts));
	free(TAKE(scan->matches));
	scan->epoch_start = scan->epoch_end;
	if (scan->epoch_start == scan->buckets.count || !scan_may_go_on(scan))
		return false;

	int64_t epoch = scan->buckets.items[scan->epoch_start].bucket.epoch;

	while (scan->epoch_end < scan->buckets.count &&
	       scan->buckets.items[scan->epoch_end].bucket.epoch == epoch)
		scan->epoch_end++;
	scan->dictionary = snapshot_dictionary(scan->snapshot, epoch);
	if (!scan->dictionary)
		return false;
	scan->verdicts = xcalloc(scan->dictionary->tasks.count, 1);
	naming_start_epoch(&scan->naming, scan->dictionary);
	scan_rewind(scan);
	if (scan->has_pattern)
		find_matches(scan);
	scan->rewound = false;
	return !scan->error;
}

int scan_end(struct scan *scan)
{
	struct query *query = scan->query;

	scan_may_go_on(scan);

	/* A read that failed looks like damage to the scan, so the snapshot knows better. */
	int error = snapshot_close(TAKE(scan->snapshot));

	if (!error || scan->error == -EINVAL)
		error = scan->error;
	if (error == -EBADMSG)
		snprintf(query->error, sizeof(query->error),
			 "the store is damaged. profd is setting it aside and starting a new one; "
			 "ask "
			 "again for what is sampled from now on");
	else if (error == -ECANCELED)
		snprintf(query->error, sizeof(query->error), "the query was cancelled");
	else if (error && error != scan->error)
		snprintf(query->error, sizeof(query->error), "cannot read the store: %s",
			 strerror(-error));
	return error;
}

void scan_deinit(struct scan *scan)
{
	if (scan->large)
		pthread_mutex_unlock(&large_answer);
	if (scan->has_pattern)
		regfree(&scan->pattern);
	naming_deinit(&scan->naming);
	free(scan->buckets.items);
	free(scan->verdicts);
	free(scan->matches);
}

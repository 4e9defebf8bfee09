#include "daemon/store/snapshot.h"

#include <stdio.h>

#include "daemon/store/internal.h"
#include "daemon/store/schema.h"

struct snapshot {
	struct store *store;
	bool reading;		   /* counted among the store's readers */
	struct database *database; /* &absent if there is none to read */
	struct database absent;
	int error;
	unsaved_list unsaved;
	struct epoch *current;
	struct dictionary current_view, loaded;
};

/* Starts a transaction, and returns the sequence number of the last bucket that it sees. */
static int64_t begin_reading(struct snapshot *snapshot)
{
	database_begin(snapshot->database);
	return database_run(snapshot->database, "SELECT saved FROM state WHERE run = ?",
			    DB_INT(snapshot->store->run));
}

/* Packing the tallies is the dear part, and questions about binaries do without it. */
static struct snapshot *snapshot_take(struct store *store, bool tallies)
{
	struct snapshot *snapshot = NEW(struct snapshot);
	struct database *database = NULL;
	int64_t saved = 0;

	pthread_mutex_lock(&store->lock);
	*snapshot = (struct snapshot){
		.store = store,
		.reading = store->readable && !store->damaged,
		.absent.error = -ENOENT,
	};
	snapshot->database = &snapshot->absent;
	if (snapshot->reading) {
		store->readers++;
		database = TAKE(store->spare_reader);
		pthread_mutex_unlock(&store->lock);
		if (!database)
			snapshot->error = database_open_reader(store->path, &database);
		pthread_mutex_lock(&store->lock);
	}
	/* If the writer let go of buckets after the transaction began, it sees too little. */
	while (database) {
		int64_t released = store->saved_sequence;

		pthread_mutex_unlock(&store->lock);
		snapshot->database = database;
		database_end(database);
		saved = begin_reading(snapshot);
		if (saved < released)
			schema_damaged(database);
		pthread_mutex_lock(&store->lock);
		if (database->error || saved >= store->saved_sequence)
			break;
	}
	ARRAY_FOREACH (next, store->backlog.buckets) {
		if ((*next)->sequence > saved) {
			(*next)->references++;
			ARRAY_PUSH(snapshot->unsaved, *next);
		}
	}

	tally_list copies = tallies ? backlog_copy_tallies(&store->backlog) : (tally_list){ 0 };

	snapshot->current = epoch_ref(store->backlog.epoch);
	snapshot->current_view = snapshot->current->dictionary;
	pthread_mutex_unlock(&store->lock);
	tallies_pack(copies, snapshot->current, &snapshot->unsaved);
	return snapshot;
}

struct snapshot *snapshot_open(struct store *store)
{
	return snapshot_take(store, true);
}

static bool on_disk(const struct snapshot *snapshot)
{
	return snapshot->database != &snapshot->absent;
}

int snapshot_close(struct snapshot *snapshot)
{
	struct store *store = snapshot->store;
	struct database *database = on_disk(snapshot) ? snapshot->database : NULL;
	int error = (database ? database_end(database) : 0) ?: snapshot->error;

	pthread_mutex_lock(&store->lock);
	ARRAY_FOREACH (next, snapshot->unsaved)
		unsaved_unref(*next);
	epoch_unref(snapshot->current);
	if (!error && store->readable && !store->spare_reader)
		store->spare_reader = TAKE(database);
	pthread_mutex_unlock(&store->lock);

	database_close(database);
	if (snapshot->reading) {
		pthread_mutex_lock(&store->lock);
		store->readers--;
		store->damaged |= error == -EBADMSG;
		if (store->damaged)
			writer_wake(store, 0);
		pthread_mutex_unlock(&store->lock);
	}
	dictionary_deinit(&snapshot->loaded);
	free(snapshot->unsaved.items);
	free(snapshot);
	return error;
}

void snapshot_damaged(struct snapshot *snapshot)
{
	snapshot->error = snapshot->error ?: -EBADMSG;
}

static void widen_span(event_spans *spans, const char *event, int64_t first_s, int64_t last_s)
{
	struct event_span added = { .since_s = first_s, .until_s = MIN(last_s, INT64_MAX - 1) + 1 };

	ARRAY_FOREACH (span, *spans) {
		if (!strcmp(span->event, event)) {
			span->since_s = MIN(span->since_s, added.since_s);
			span->until_s = MAX(span->until_s, added.until_s);
			return;
		}
	}
	snprintf(added.event, sizeof(added.event), "%s", event);
	ARRAY_PUSH(*spans, added);
}

event_spans snapshot_events(struct snapshot *snapshot)
{
	sqlite3_stmt *row = database_query(snapshot->database,
					   "SELECT event, min(first_s), max(last_s) FROM buckets"
					   " WHERE parent IS NULL GROUP BY event");
	event_spans spans = { 0 };

	while (database_next(snapshot->database, row))
		widen_span(&spans, database_text(row, 0), sqlite3_column_int64(row, 1),
			   sqlite3_column_int64(row, 2));
	ARRAY_FOREACH (next, snapshot->unsaved)
		widen_span(&spans, (*next)->series.event, (*next)->bucket.first_s,
			   (*next)->bucket.last_s);
	return spans;
}

struct search {
	const char *event;
	int64_t recording;
	bool any_recording, finest;
	struct coverage *coverage;
	int64_t since_s, until_s; /* the coverage's, as this walk found them */
	found_buckets found;
	ARRAY(int64_t) parents; /* whose children are yet to be looked at */
};

static void consider(struct search *search, const struct found_bucket *found, int unit,
		     bool detailed)
{
	const struct bucket *bucket = &found->bucket;
	struct coverage *coverage = search->coverage;

	if (!coverage->history_until_s || bucket->first_s < coverage->history_since_s)
		coverage->history_since_s = bucket->first_s;
	coverage->history_until_s = MAX(coverage->history_until_s, bucket->last_s + 1);
	coverage->unit = unit;
	if (bucket->last_s < search->since_s || bucket->first_s >= search->until_s)
		return;

	bool starts_before = bucket->first_s < search->since_s;

	if (detailed && (search->finest || starts_before || bucket->last_s >= search->until_s)) {
		ARRAY_PUSH(search->parents, found->id);
		return;
	}
	/* An end of the window that falls inside a sum which cannot be split moves past it. */
	if (bucket->level && !detailed) {
		coverage->resolution_s =
			MAX(coverage->resolution_s, bucket_resolution_s[bucket->level]);
		coverage->until_s = MAX(coverage->until_s, bucket->last_s + 1);
		if (starts_before)
			coverage->since_s = MAX(coverage->since_s, bucket->last_s + 1);
	}
	ARRAY_PUSH(search->found, *found);
}

#define BUCKET_COLUMNS "SELECT id, epoch, level, first_s, last_s, unit, detailed FROM buckets "

static void consider_rows(struct snapshot *snapshot, struct search *search, sqlite3_stmt *row)
{
	while (database_next(snapshot->database, row)) {
		struct found_bucket found = {
			.id = sqlite3_column_int64(row, 0),
			.bucket = { sqlite3_column_int64(row, 1), sqlite3_column_int(row, 2),
				    sqlite3_column_int64(row, 3), sqlite3_column_int64(row, 4) },
		};
		int unit = sqlite3_column_int(row, 5);

		if (!bucket_valid(&found.bucket) || unit < 0 || unit > UNIT_BLOCKED)
			schema_damaged(snapshot->database);
		else
			consider(search, &found, unit, sqlite3_column_int(row, 6));
	}
}

static void walk(struct snapshot *snapshot, struct search *search)
{
	search->found.count = 0;
	search->since_s = search->coverage->since_s;
	search->until_s = search->coverage->until_s;
	consider_rows(snapshot, search,
		      database_query(snapshot->database,
				     BUCKET_COLUMNS
				     "WHERE parent IS NULL AND event = ? AND (? OR recording = ?)",
				     DB_TEXT(search->event), DB_INT(search->any_recording),
				     DB_INT(search->recording)));
	while (search->parents.count) {
		int64_t parent = search->parents.items[--search->parents.count];

		consider_rows(snapshot, search,
			      database_query(snapshot->database, BUCKET_COLUMNS "WHERE parent = ?",
					     DB_INT(parent)));
	}
	ARRAY_FOREACH (next, snapshot->unsaved) {
		const struct series *series = &(*next)->series;

		if (!strcmp(series->event, search->event) &&
		    (search->any_recording || series->recording == search->recording))
			consider(search,
				 &(struct found_bucket){ (*next)->bucket, .unsaved = *next },
				 series->unit, false);
	}
}

static int compare_found(const void *left, const void *right)
{
	const struct bucket *a = left, *b = right;

	return COMPARE(a->epoch, b->epoch) ?: COMPARE(a->first_s, b->first_s);
}

/* A window covers no time before the history began, nor any that is yet to come. */
static void trim_coverage(struct coverage *coverage, int64_t latest_s)
{
	int64_t since_s = coverage->since_s, until_s = coverage->until_s;

	if (coverage->history_until_s)
		coverage->since_s = CLAMP(coverage->history_since_s, since_s, until_s);
	coverage->until_s =
		CLAMP(MAX(latest_s, coverage->history_until_s), coverage->since_s, until_s);
}

found_buckets snapshot_find(struct snapshot *snapshot, const struct selection *selection,
			    bool finest, struct coverage *coverage)
{
	const char *event = selection->event ?: EVENT_CPU;
	/* A recording of CPU time would count twice if it were added to the always-on samples. */
	bool always_on = !strcmp(event, EVENT_CPU) && !selection->recording;
	struct search search = {
		.event = event,
		.recording = selection->recording,
		.any_recording = !always_on && !selection->recording,
		.finest = finest,
		.coverage = coverage,
	};

	*coverage = (struct coverage){
		.unit = !strcmp(event, EVENT_CPU)	? UNIT_CPU
			: !strcmp(event, EVENT_OFF_CPU) ? UNIT_BLOCKED
							: UNIT_EVENTS,
		.since_s = selection->since_s,
		.until_s = selection->until_s,
		.resolution_s = 1,
		.cpus = sysconf(_SC_NPROCESSORS_ONLN),
	};
	snprintf(coverage->event, sizeof(coverage->event), "%s", event);
	do
		walk(snapshot, &search);
	while (search.since_s != coverage->since_s || search.until_s != coverage->until_s);
	free(search.parents.items);
	ARRAY_SORT(search.found, compare_found);
	trim_coverage(coverage, always_on || !coverage->history_until_s
					? store_now_s(snapshot->store) + 1
					: 0);
	return search.found;
}

const struct dictionary *snapshot_dictionary(struct snapshot *snapshot, int64_t epoch)
{
	dictionary_deinit(&snapshot->loaded);
	if (epoch == snapshot->current->id)
		return &snapshot->current_view;
	ARRAY_FOREACH (next, snapshot->unsaved)
		if ((*next)->bucket.epoch == epoch)
			return &(*next)->epoch->dictionary;
	schema_read_dictionary(snapshot->database, epoch, &snapshot->loaded);
	return snapshot->database->error ? NULL : &snapshot->loaded;
}

struct bucket_reader snapshot_read(struct snapshot *snapshot, const struct found_bucket *found)
{
	if (found->unsaved)
		return bucket_open(&found->bucket, found->unsaved->data, found->unsaved->bytes);
	return schema_read_bucket(snapshot->database, found->id, &found->bucket);
}

static bool has_binary(const struct dictionary *dictionary, uint64_t key)
{
	ARRAY_FOREACH (binary, dictionary->binaries)
		if (binary->key == key)
			return true;
	return false;
}

/* Whether the unsaved bucket at that position is the first of an epoch that has ended. */
static bool starts_ended_epoch(const struct snapshot *snapshot, size_t position)
{
	struct unsaved *const *unsaved = &snapshot->unsaved.items[position];

	return unsaved[0]->epoch != snapshot->current &&
	       (!position || unsaved[0]->epoch != unsaved[-1]->epoch);
}

bool store_has_binary(struct store *store, uint64_t key)
{
	struct snapshot *snapshot = snapshot_take(store, false);
	bool found = database_run(snapshot->database,
				  "SELECT 1 FROM binaries WHERE key = ? LIMIT 1", DB_INT(key)) ||
		     has_binary(&snapshot->current_view, key) || !on_disk(snapshot);

	for (size_t i = 0; !found && i < snapshot->unsaved.count; i++)
		found = starts_ended_epoch(snapshot, i) &&
			has_binary(&snapshot->unsaved.items[i]->epoch->dictionary, key);
	/* In doubt, names are kept. */
	return snapshot_close(snapshot) < 0 || found;
}

typedef ARRAY(uint64_t) address_list;

static void list_addresses(const struct dictionary *dictionary, uint64_t key, address_list *list)
{
	if (!dictionary || !has_binary(dictionary, key))
		return;
	ARRAY_FOREACH (frame, dictionary->frames)
		if (!frame->name && dictionary->binaries.items[frame->binary].key == key)
			ARRAY_PUSH(*list, frame->address);
}

static int compare_addresses(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void sort_unique(address_list *list)
{
	size_t kept = 0;

	ARRAY_SORT(*list, compare_addresses);
	ARRAY_FOREACH (address, *list)
		if (!kept || *address != list->items[kept - 1])
			list->items[kept++] = *address;
	list->count = kept;
}

uint64_t *store_addresses(struct store *store, uint64_t key, size_t *count)
{
	struct snapshot *snapshot = snapshot_take(store, false);
	sqlite3_stmt *row =
		database_query(snapshot->database,
			       "SELECT epoch, indexed, addresses FROM binaries"
			       " JOIN epochs ON id = epoch WHERE key = ? AND epoch != ?",
			       DB_INT(key), DB_INT(snapshot->current->id));
	address_list list = { 0 };
	size_t unique = 0;

	while (database_next(snapshot->database, row)) {
		const void *data = sqlite3_column_blob(row, 2);
		struct cursor in = blob_open(data, sqlite3_column_bytes(row, 2), key);

		if (!sqlite3_column_int(row, 1))
			list_addresses(snapshot_dictionary(snapshot, sqlite3_column_int64(row, 0)),
				       key, &list);
		for (uint64_t address = 0; cursor_left(&in);)
			ARRAY_PUSH(list, address += cursor_uleb(&in));
		/* Epochs mostly repeat each other. */
		if (list.count > 2 * unique) {
			sort_unique(&list);
			unique = list.count;
		}
	}
	for (size_t i = 0; i < snapshot->unsaved.count; i++)
		if (starts_ended_epoch(snapshot, i))
			list_addresses(&snapshot->unsaved.items[i]->epoch->dictionary, key, &list);
	list_addresses(&snapshot->current_view, key, &list);
	snapshot_close(snapshot);
	sort_unique(&list);
	*count = list.count;
	return list.items;
}

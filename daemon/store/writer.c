/* The one thread that writes to the database. It sleeps unless something is due. */

#include <signal.h>
#include <sys/timerfd.h>

#include "common/log.h"
#include "daemon/store/internal.h"
#include "daemon/store/schema.h"
#include "daemon/store/upkeep.h"

#define DAY_S INT64_C(86400)

/* Larger files would delay the start. Their damage is found when that part is read. */
#define CHECK_AT_OPEN_BYTES (32 * MIB)

/* What the WAL and its index take between two checkpoints. */
#define WAL_BYTES (320 * KIB)

/* A disk that damages every file must not be filled with them. */
#define MAX_SET_ASIDE 10

/* Upkeep makes way for saving after this long. */
#define UPKEEP_SLICE_NS NS_PER_S

static int64_t now_s(const struct store *store, clockid_t clock)
{
	return store->backlog.clock_ns(clock) / NS_PER_S;
}

static int64_t age_s(const struct store *store)
{
	return store->age_offset_s + now_s(store, CLOCK_BOOTTIME);
}

static int64_t retention_s(const struct store *store)
{
	return store->config->retention_ns / NS_PER_S;
}

static int64_t batch_bytes(const struct store *store)
{
	return MIN(store->config->max_size_bytes / 32, (int64_t)store->backlog.limit_bytes / 8);
}

/* Sets the store's clock going from where the last run left it. */
static int resume(struct store *store, struct database *database)
{
	database_begin(database);
	if (database_used_bytes(database) <= CHECK_AT_OPEN_BYTES &&
	    !database_run(database, "SELECT quick_check = 'ok' FROM pragma_quick_check(1)"))
		schema_damaged(database);

	sqlite3_stmt *row = database_query(database, "SELECT age_s, time_s FROM state");

	if (database_next(database, row)) {
		/* A clock that is wrong by years at boot looks just like a long stop. */
		double stopped_s =
			(double)now_s(store, CLOCK_REALTIME) - sqlite3_column_double(row, 1);

		store->age_offset_s = (uint32_t)sqlite3_column_int64(row, 0) +
				      (int64_t)CLAMP(stopped_s, 0, DAY_S) -
				      now_s(store, CLOCK_BOOTTIME);
	} else {
		schema_damaged(database);
	}
	return database_end(database);
}

static int open_database(struct store *store)
{
	CLEANUP(database_close) struct database *database = NULL;
	int error = database_open(store->path, SCHEMA_VERSION, schema_sql, &database)
			    ?: resume(store, database);

	if (error)
		return error;
	store->database = TAKE(database);
	pthread_mutex_lock(&store->lock);
	store->readable = true;
	pthread_mutex_unlock(&store->lock);
	return 0;
}

/* Puts a damaged file out of the way, as soon as no query has it open. */
static int set_aside(struct store *store)
{
	pthread_mutex_lock(&store->lock);
	store->readable = false;
	bool busy = store->readers;
	struct database *spare = TAKE(store->spare_reader);
	pthread_mutex_unlock(&store->lock);

	database_close(spare);
	if (busy)
		return -EBADMSG;
	if (store->set_aside == MAX_SET_ASIDE)
		return -EIO;
	database_close(TAKE(store->database));

	int error = database_set_aside(store->path);

	if (error && error != -ENOENT)
		return error;
	store->generation++;
	pthread_mutex_lock(&store->lock);
	store->damaged = false;
	store->saved_sequence = 0;
	store->set_aside++;
	pthread_mutex_unlock(&store->lock);
	return 0;
}

/* Saves what is new in an epoch, up to where `view`, a copy of it, ends. */
static void save_epoch(struct database *database, const struct epoch *view)
{
	const struct dictionary *dictionary = &view->dictionary;
	struct dictionary_mark end = dictionary_mark(dictionary);

	database_run(database, "INSERT OR IGNORE INTO epochs (id) VALUES (?)", DB_INT(view->id));
	if (memcmp(&end, &view->saved, sizeof(end)) != 0) {
		blob chunk = { 0 };

		dictionary_pack(dictionary, view->id, view->saved, &chunk);
		database_run(database, "INSERT INTO chunks (epoch, data) VALUES (?, ?)",
			     DB_INT(view->id), DB_BLOB(chunk.items, chunk.count));
		free(chunk.items);
	}
	for (uint32_t i = view->saved.binaries; i < end.binaries; i++) {
		const struct stored_binary *binary = &dictionary->binaries.items[i];

		database_run(database, "INSERT INTO binaries VALUES (?, ?, ?, ?, NULL)",
			     DB_INT(view->id), DB_INT(binary->key),
			     DB_TEXT(dictionary_text(dictionary, binary->build_id)),
			     DB_TEXT(dictionary_text(dictionary, binary->path)));
	}
	for (size_t i = view->saved_mappings; i < view->mappings.count; i++) {
		const struct stored_mapping *mapping = &view->mappings.items[i];

		database_run(database, "INSERT OR REPLACE INTO mappings VALUES (?, ?, ?, ?, ?, ?)",
			     DB_INT(view->id), DB_INT(mapping->pid), DB_INT(mapping->start),
			     DB_INT(dictionary->binaries.items[mapping->binary].key),
			     DB_INT(mapping->end - mapping->start), DB_INT(mapping->offset));
	}
}

/* Picks the oldest buckets, all of one epoch, and keeps them from being shed. Needs the lock. */
static void claim_batch(struct store *store, unsaved_list *batch)
{
	struct backlog *backlog = &store->backlog;
	int64_t bytes = 0;

	ARRAY_FOREACH (next, backlog->buckets) {
		if (bytes > batch_bytes(store) ||
		    (*next)->epoch != backlog->buckets.items[0]->epoch)
			break;
		bytes += sizeof(**next) + (*next)->bytes;
		backlog->claimed_sequence = (*next)->sequence;
		ARRAY_PUSH(*batch, *next);
	}
}

/* One transaction, which also notes how far the store's clock has come. */
static int save_batch(struct store *store)
{
	struct database *database = store->database;
	unsaved_list batch = { 0 };
	struct epoch *epoch = NULL, view;

	pthread_mutex_lock(&store->lock);
	claim_batch(store, &batch);
	int64_t sequence = batch.count ? store->backlog.claimed_sequence : store->saved_sequence;
	if (batch.count) {
		epoch = batch.items[0]->epoch;
		view = *epoch;
	}
	pthread_mutex_unlock(&store->lock);

	database_begin(database);
	if (epoch) {
		if (view.saved_generation != store->generation) {
			view.saved = DICTIONARY_START;
			view.saved_mappings = 0;
		}
		save_epoch(database, &view);
	}
	ARRAY_FOREACH (next, batch)
		schema_insert_bucket(database, &(*next)->series, &(*next)->bucket,
				     store->age_offset_s + (*next)->boot_s, (*next)->data,
				     (*next)->bytes);
	database_run(database, "UPDATE state SET run = ?, saved = ?, age_s = ?, time_s = ?",
		     DB_INT(store->run), DB_INT(sequence), DB_INT(age_s(store)),
		     DB_INT(now_s(store, CLOCK_REALTIME)));

	int error = database_end(database);

	pthread_mutex_lock(&store->lock);
	if (epoch && !error) {
		epoch->saved = dictionary_mark(&view.dictionary);
		epoch->saved_mappings = view.mappings.count;
		epoch->saved_generation = store->generation;
		store->saved_sequence = sequence;
		store->commits++;
		backlog_release(&store->backlog, batch.count);
	}
	store->backlog.claimed_sequence = 0;
	pthread_mutex_unlock(&store->lock);
	free(batch.items);
	return error;
}

/* What the database may take. The names' quarter is theirs whether they use it or not. */
static int64_t room_bytes(const struct store *store)
{
	int64_t cap = store->config->max_size_bytes;
	struct folder_usage usage = folder_usage(store);
	int64_t room = cap - MAX(usage.names_bytes, cap / 4) - WAL_BYTES - MIN(cap / 8, 64 * MIB);

	/* Files that were set aside are not ours to delete, and must not end all history. */
	return MAX(room - usage.other_bytes, cap / 8);
}

/* Returns 0, 1 if there is more to do, or -errno. Sets when it next has work, on CLOCK_BOOTTIME. */
static int keep_up(struct store *store, int64_t *next_boot_s)
{
	int64_t until_ns = clock_ns(CLOCK_MONOTONIC) + UPKEEP_SLICE_NS;
	struct backlog *backlog = &store->backlog;
	struct upkeep upkeep = {
		.database = store->database,
		.now_s = now_s(store, CLOCK_REALTIME),
		.age_s = age_s(store),
		.retention_s = retention_s(store),
		.room_bytes = room_bytes(store),
		.batch_bytes = batch_bytes(store),
		.next_age_s = INT64_MAX,
	};
	int result;

	pthread_mutex_lock(&store->lock);
	upkeep.last_epoch = backlog->epoch->id;
	upkeep.first_epoch =
		backlog->buckets.count ? backlog->buckets.items[0]->epoch->id : upkeep.last_epoch;
	pthread_mutex_unlock(&store->lock);

	do
		result = upkeep_step(&upkeep);
	while (result > 0 && clock_ns(CLOCK_MONOTONIC) < until_ns);

	int64_t used = database_used_bytes(store->database);
	int64_t file = database_run(store->database, "PRAGMA page_count") *
		       database_run(store->database, "PRAGMA page_size");
	int error = database_end(store->database);

	/* Free pages are used again, so they go back only if they are many or in the way. */
	if (!result && !error && file > used &&
	    (file > upkeep.room_bytes + upkeep.batch_bytes || file > 2 * used))
		error = database_shrink(store->database);
	if (upkeep.next_age_s != INT64_MAX)
		*next_boot_s = MIN(*next_boot_s, upkeep.next_age_s - store->age_offset_s);
	pthread_mutex_lock(&store->lock);
	store->evicted += upkeep.evicted;
	pthread_mutex_unlock(&store->lock);
	return error ?: result;
}

/* When the current epoch is to end, so that its stacks do not outlive the retention by much. */
static int64_t epoch_end_boot_s(const struct store *store)
{
	if (store->backlog.epoch_boot_s < 0)
		return INT64_MAX;
	return store->backlog.epoch_boot_s + CLAMP(retention_s(store) / 4, 1, DAY_S);
}

/* As keep_up(). A file that was deleted under us is replaced as a damaged one is. */
static int do_round(struct store *store, bool damaged, bool last, int64_t *next_boot_s)
{
	int error = damaged ? set_aside(store) : 0;

	if (!error && !store->database)
		error = open_database(store);
	if (error)
		return error;
	if (database_moved(store->database))
		return -EBADMSG;
	error = save_batch(store);
	if (last || error == -EBADMSG)
		return error;

	/* Also after a failure: what has expired may be the room that is missing. */
	int result = keep_up(store, next_boot_s);

	return error ?: result;
}

/* Needs the lock. */
static void note_result(struct store *store, int error)
{
	if (error == -EBADMSG)
		store->damaged = true;
	else if (error && error != store->error)
		log_warning(
			"cannot save to %s: %s. Sampling goes on, and new samples wait in memory",
			store->path, strerror(-error));
	else if (!error && store->error && store->error != -EBADMSG)
		log_info("saving to %s again", store->path);
	store->error = error;
}

void writer_wake(struct store *store, int64_t time_ns)
{
	if (time_ns >= store->alarm_ns)
		return;
	struct itimerspec alarm = { .it_value = timespec_from_ns(MAX(time_ns, 1)) };

	store->alarm_ns = time_ns;
	timerfd_settime(store->timer_fd, TFD_TIMER_ABSTIME, &alarm, NULL);
}

/* Needs the lock. */
static void wait_for_work(struct store *store, int64_t due_ns)
{
	/* After a failure, more to save is no reason to try again sooner. */
	while (!store->stopping && store->rounds_asked == store->rounds_done &&
	       (store->error || (!store->backlog.urgent && !store->damaged))) {
		int64_t until_ns = MIN(due_ns, store->save_due_ns ?: INT64_MAX);
		uint64_t expiries;

		if (until_ns <= clock_ns(CLOCK_MONOTONIC))
			return;
		store->alarm_ns = INT64_MAX;
		writer_wake(store, until_ns);
		pthread_mutex_unlock(&store->lock);
		TEMP_FAILURE_RETRY(read(store->timer_fd, &expiries, sizeof(expiries)));
		pthread_mutex_lock(&store->lock);
		store->alarm_ns = 0;
	}
}

static void *writer_main(void *context)
{
	struct store *store = context;
	struct backlog *backlog = &store->backlog;
	int64_t due_ns = 0;

	pthread_mutex_lock(&store->lock);
	for (bool done = false; !done;) {
		wait_for_work(store, due_ns);
		if (now_s(store, CLOCK_BOOTTIME) >= epoch_end_boot_s(store))
			backlog_end_epoch(backlog);
		backlog_pack(backlog);
		backlog->urgent = false;
		store->save_due_ns = 0;

		uint64_t asked = store->rounds_asked;
		bool last = store->stopping, damaged = store->damaged;

		int64_t next_boot_s = epoch_end_boot_s(store);

		pthread_mutex_unlock(&store->lock);
		int result = do_round(store, damaged, last, &next_boot_s);

		pthread_mutex_lock(&store->lock);

		note_result(store, MIN(result, 0));
		bool more = result < 0 ? result == -EBADMSG && !damaged
				       : result || backlog->buckets.count;
		int64_t wait_s =
			result < 0 ? SAVE_DELAY_NS / NS_PER_S
				   : MIN(next_boot_s, INT32_MAX) - now_s(store, CLOCK_BOOTTIME);

		/* Expiry is not so urgent that it needs many wake-ups of its own. */
		if (result >= 0)
			wait_s = CLAMP(MAX(wait_s, retention_s(store) / 100), 1, DAY_S);
		due_ns = more ? 0 : clock_ns(CLOCK_MONOTONIC) + wait_s * NS_PER_S;
		if (!more) {
			store->rounds_done = asked;
			pthread_cond_broadcast(&store->round_done);
			done = last;
		}
	}
	if (backlog->buckets.count)
		log_warning("the newest samples could not be saved to %s and are lost",
			    store->path);
	pthread_mutex_unlock(&store->lock);
	return NULL;
}

int writer_start(struct store *store)
{
	int error = open_database(store);

	if (error == -EBADMSG)
		error = set_aside(store) ?: open_database(store);
	if (error == -EPROTONOSUPPORT) {
		log_error(
			"%s was written by a newer version of profd and is left untouched. Upgrade "
			"profd, or choose another --state-dir",
			store->path);
		return error;
	}
	if (error && error != -ENOSPC) {
		log_error("cannot open %s: %s. Let profd's user write to it, or choose another "
			  "--state-dir",
			  store->path, strerror(-error));
		return error;
	}
	note_result(store, error);

	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	store->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	error = store->timer_fd < 0 ? -errno
				    : -pthread_create(&store->thread, NULL, writer_main, store);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error)
		log_error("cannot start a thread: %s", strerror(-error));
	else
		pthread_setname_np(store->thread, "profd-store");
	return error;
}

void writer_stop(struct store *store)
{
	pthread_mutex_lock(&store->lock);
	store->stopping = true;
	writer_wake(store, 0);
	pthread_mutex_unlock(&store->lock);
	pthread_join(store->thread, NULL);
}

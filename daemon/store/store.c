/*
 * Samples go into memory under one short lock (backlog.h), and a writer thread moves them to SQLite
 * (writer.c). A reader sees both as one (snapshot.h), so neither adding nor asking depends on the
 * disk taking writes. Stacks are numbered within epochs (epoch.h), counts are packed in buckets
 * (bucket.h), and buckets are summed and deleted as they age (upkeep.h).
 */
#include <errno.h>
#include <sys/file.h>
#include <sys/random.h>

#include "common/quantity.h"
#include "daemon/store/internal.h"
#include "daemon/store/schema.h"
#include "daemon/store/snapshot.h"

/* More would not help, and would not fit a 32-bit address space. */
#define USEFUL_MEMORY_BYTES (sizeof(void *) == 4 ? 256 * MIB : 2 * GIB)

static void store_free(struct store *store)
{
	database_close(store->spare_reader);
	database_close(store->database);
	backlog_deinit(&store->backlog);
	close_cleanup(&store->timer_fd);
	close(store->folder_fd);
	free(store->path);
	free(store);
}

struct store *store_open_with_clock(const struct config *config, int64_t (*clock)(clockid_t))
{
	int folder_fd = folder_lock(config->state_dir);

	if (folder_fd < 0)
		return NULL;

	struct store *store = NEW(struct store);
	int64_t memory_bytes = MIN(config->max_memory_bytes, USEFUL_MEMORY_BYTES);
	uint64_t random = index_seed;

	getrandom(&random, sizeof(random), GRND_INSECURE);
	*store = (struct store){
		.config = config,
		.path = xasprintf("%s/" SCHEMA_FILE, config->state_dir),
		.folder_fd = folder_fd,
		/* Random, because epochs are numbered from it even if the disk cannot be read. */
		.run = (int64_t)(random >> 18) + 1,
		.generation = 1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.timer_fd = -1,
		.round_done = PTHREAD_COND_INITIALIZER,
		.backlog = {
			.clock_ns = clock,
			.epoch_memory_bytes = memory_bytes / 7,
			.epoch_disk_bytes = MIN(config->max_size_bytes / 16, 32 * MIB),
			.limit_bytes = memory_bytes / 7,
		},
	};
	backlog_init(&store->backlog, store->run);
	if (writer_start(store) < 0) {
		store_free(store);
		return NULL;
	}
	return store;
}

struct store *store_open(const struct config *config)
{
	return store_open_with_clock(config, clock_ns);
}

void store_close(struct store *store)
{
	if (!store)
		return;
	writer_stop(store);
	store_free(store);
}

void store_abandon(struct store *store)
{
	writer_stop(store);
	/* A thread that is stuck in the kernel keeps the descriptors open past the exit. */
	flock(store->folder_fd, LOCK_UN);
}

/* The first sample after a save decides when the next one is. */
static void unlock_after_adding(struct store *store, int64_t taken_ns)
{
	if (!store->save_due_ns) {
		int64_t age_ns = store->backlog.clock_ns(CLOCK_REALTIME) - taken_ns;

		store->save_due_ns = clock_ns(CLOCK_MONOTONIC) + SAVE_DELAY_NS -
				     CLAMP(age_ns, 0, SAVE_DELAY_NS - NS_PER_S / 2);
	}
	writer_wake(store, store->backlog.urgent && !store->error ? 0 : store->save_due_ns);
	pthread_mutex_unlock(&store->lock);
}

void store_add(struct store *store, const struct stack *stack)
{
	struct stack_hash hash = stack_hash(stack);

	pthread_mutex_lock(&store->lock);
	backlog_add(&store->backlog, stack, hash);
	unlock_after_adding(store, stack->time_ns);
}

void store_add_mapping(struct store *store, const struct mapping_id *mapping)
{
	pthread_mutex_lock(&store->lock);
	backlog_add_mapping(&store->backlog, mapping);
	pthread_mutex_unlock(&store->lock);
}

void store_add_gap(struct store *store, const struct series *series, int64_t time_ns, uint64_t lost,
		   uint64_t thinned)
{
	if (!lost && !thinned)
		return;
	pthread_mutex_lock(&store->lock);
	backlog_add_gap(&store->backlog, series, time_ns / NS_PER_S, lost, thinned);
	unlock_after_adding(store, time_ns);
}

int store_flush(struct store *store)
{
	pthread_mutex_lock(&store->lock);
	uint64_t round = ++store->rounds_asked;

	writer_wake(store, 0);
	while (store->rounds_done < round)
		pthread_cond_wait(&store->round_done, &store->lock);
	int error = store->error;

	pthread_mutex_unlock(&store->lock);
	return error;
}

int64_t store_cpu_ns(struct store *store)
{
	clockid_t clock;

	return pthread_getcpuclockid(store->thread, &clock) ? 0 : clock_ns(clock);
}

const struct config *store_config(const struct store *store)
{
	return store->config;
}

int64_t store_now_s(const struct store *store)
{
	return store->backlog.clock_ns(CLOCK_REALTIME) / NS_PER_S;
}

/* Needs the lock. */
static char *describe_problem(const struct store *store, const struct folder_usage *usage)
{
	const char *folder = store->config->state_dir;

	if (store->error == -ENOSPC)
		return xasprintf("The disk that holds %s is full. New samples wait in memory until "
				 "there is room; free some space.",
				 folder);
	if (store->damaged && (!store->error || store->error == -EBADMSG))
		return xasprintf("%s is damaged and is being set aside.", store->path);
	if (store->error)
		return xasprintf("Cannot save to %s: %s. New samples wait in memory.", store->path,
				 strerror(-store->error));
	if (store->set_aside && usage->other_bytes)
		return xasprintf("A damaged store was set aside as %s.damaged-*, and history began "
				 "anew. Delete those files when they are no longer wanted.",
				 store->path);
	if (usage->other_bytes > store->config->max_size_bytes / 4)
		return xasprintf(
			"Files that profd does not delete take %s of %s and leave less room "
			"for history. Remove them, or raise max-size.",
			size_format(usage->other_bytes).text, folder);
	return NULL;
}

static void report_history(struct store *store, json_object *section)
{
	struct snapshot *snapshot = snapshot_open(store);
	event_spans spans = snapshot_events(snapshot);
	json_object *events = json_object_new_array();
	int64_t since_s = 0, until_s = 0;

	snapshot_close(snapshot);
	ARRAY_FOREACH (span, spans) {
		since_s = span == spans.items ? span->since_s : MIN(since_s, span->since_s);
		until_s = MAX(until_s, span->until_s);
		json_object_array_add(events, json_object_new_string(span->event));
	}
	free(spans.items);
	json_set_int(section, "history_since_s", since_s);
	json_set_int(section, "history_until_s", until_s);
	json_object_object_add(section, "events", events);
}

void store_status(struct store *store, json_object *status)
{
	json_object *section = json_section(status, "store");
	struct folder_usage usage = folder_usage(store);
	const struct backlog *backlog = &store->backlog;
	AUTO_FREE char *path = utf8_mend(store->config->state_dir);

	json_set_string(section, "path", path);
	json_set_int(section, "bytes", usage.total_bytes);
	json_set_int(section, "max_bytes", store->config->max_size_bytes);
	json_set_int(section, "retention_s", store->config->retention_ns / NS_PER_S);
	json_set_int(section, "version", SCHEMA_VERSION);
	report_history(store, section);

	pthread_mutex_lock(&store->lock);
	AUTO_FREE char *problem = describe_problem(store, &usage);
	AUTO_FREE char *valid_problem = problem ? utf8_mend(problem) : NULL;

	json_set_string(section, "problem", valid_problem);
	json_set_int(section, "stacks", backlog->epoch->stacks.count);
	json_set_int(section, "dictionary_bytes", epoch_memory_bytes(backlog->epoch));
	json_set_int(section, "max_dictionary_bytes", backlog->epoch_memory_bytes);
	json_set_int(section, "epochs_ended", backlog->epochs);
	json_set_int(section, "unsaved_bytes",
		     backlog_unsaved_bytes(backlog) + backlog->entries * sizeof(struct entry));
	json_set_int(section, "max_unsaved_bytes", backlog->limit_bytes);
	json_set_int(section, "dropped_samples", backlog->dropped);
	json_set_int(section, "commits", store->commits);
	json_set_int(section, "evicted_buckets", store->evicted);
	json_set_int(section, "set_aside", store->set_aside);
	pthread_mutex_unlock(&store->lock);
}

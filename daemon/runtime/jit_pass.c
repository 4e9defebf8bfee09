/* A pass holds the lock, and drops it around all that can block. */
#include "daemon/runtime/jit_pass.h"

#include <search.h>
#include <stdio.h>
#include <utlist.h>

#include "daemon/errand.h"

#define LANES 6 /* which bounds the threads that hung filesystems can take */
#define MAX_OPEN 128
/* After a first burst, reading takes 2% of a CPU for each process at most. */
#define REST_FACTOR 50
#define BURST_NS NS_PER_S
#define PASS_CPU_NS (400 * NS_PER_MS)

void jit_names_put_and_unlock(struct jit_names *names)
{
	bool last = --names->references == 0;

	pthread_mutex_unlock(&names->lock);
	if (last)
		free(names);
}

static struct wanted *find_wanted(const struct jit_process *process, uint64_t start, uint64_t end)
{
	const uint64_t key[] = { start, end };
	struct wanted **node = tfind(key, &process->wanted_tree, jit_range_compare);

	return node ? *node : NULL;
}

void jit_process_want(struct jit_process *process, uint64_t address, int64_t sampled_ns)
{
	struct jit_names *names = process->names;

	if (address == UINT64_MAX)
		return;
	struct wanted *wanted = find_wanted(process, address, address + 1);
	if (wanted) {
		wanted->sampled_ns = wanted->sampled_ns ? wanted->sampled_ns : sampled_ns;
		return;
	}
	/* No process gets more than is left for the others. */
	if (names->wanted + process->wanted_count >= names->max_wanted) {
		names->dropped++;
		return;
	}
	wanted = NEW(struct wanted);
	*wanted = (struct wanted){ address, address + 1, sampled_ns };
	if (!tsearch(wanted, &process->wanted_tree, jit_range_compare))
		abort();
	DL_APPEND(process->wanted, wanted);
	process->wanted_count++;
	names->wanted++;
}

static void want_kept(void *process, uint64_t address)
{
	jit_process_want(process, address, 0);
}

static void unwant(struct jit_process *process, struct wanted *wanted)
{
	tdelete(wanted, &process->wanted_tree, jit_range_compare);
	DL_DELETE(process->wanted, wanted);
	process->wanted_count--;
	process->names->wanted--;
	free(wanted);
}

void jit_pass_take(void *context, const struct jit_entry *entry)
{
	struct jit_process *process = context;

	pthread_mutex_lock(&process->names->lock);
	/* A time in the future is from another clock. */
	int64_t since_ns = entry->time_ns && entry->time_ns <= clock_ns(CLOCK_MONOTONIC)
				   ? entry->time_ns
				   : process->current_ns;
	jit_table_add(&process->table, entry, since_ns,
		      find_wanted(process, entry->start, entry->end));
	pthread_mutex_unlock(&process->names->lock);
}

static bool read_on(struct jit_process *process, int64_t cpu_deadline_ns)
{
	bool finished;

	pthread_mutex_unlock(&process->names->lock);
	for (uint64_t offset = UINT64_MAX;; offset = process->file.offset) {
		finished = jit_file_read(&process->file, 256 * KIB);
		if (finished || offset == process->file.offset ||
		    clock_ns(CLOCK_THREAD_CPUTIME_ID) > cpu_deadline_ns)
			break;
	}
	pthread_mutex_lock(&process->names->lock);
	return finished;
}

/* Returns whether reading the file again could name more. */
static bool send_late_names(struct jit_process *process)
{
	struct jit_names *names = process->names;
	struct wanted *wanted, *next;
	char copy[JIT_NAME_MAX_BYTES];
	bool worth_rereading = false;

	DL_FOREACH_SAFE (process->wanted, wanted, next) {
		uint64_t address = wanted->start;
		bool awaited = wanted->sampled_ns;
		const char *name = jit_table_name(&process->table, address, wanted->sampled_ns);

		if (awaited && !name) {
			worth_rereading |= !wanted->searched && process->table.has_gaps;
			continue;
		}
		unwant(process, wanted);
		if (!awaited)
			continue;
		snprintf(copy, sizeof(copy), "%s", name);
		names->late_names++;
		pthread_mutex_unlock(&names->lock);
		pthread_mutex_lock(&names->late_lock);
		if (names->late_name)
			names->late_name(names->context, &process->unnamed, address, copy);
		pthread_mutex_unlock(&names->late_lock);
		pthread_mutex_lock(&names->lock);
	}
	return worth_rereading;
}

static void start_over(struct jit_process *process)
{
	struct wanted *wanted;

	process->current_ns = 0;
	jit_table_clear(&process->table, want_kept, process);
	jit_file_rewind(&process->file);
	DL_FOREACH (process->wanted, wanted)
		wanted->searched = true;
}

static void catch_up(struct jit_process *process, unsigned flags)
{
	int64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), now_ns = clock_ns(CLOCK_MONOTONIC);
	struct jit_names *names = process->names;
	const struct origin *dump = process->dump;
	pid_t tid = process->tid;
	bool was_refused = process->file.refusal;

	pthread_mutex_unlock(&names->lock);
	enum jit_change change = jit_file_look(&process->file, tid, dump);
	pthread_mutex_lock(&names->lock);

	if (process->file.refusal && !was_refused) {
		names->refused++;
		snprintf(names->refusal, sizeof(names->refusal), "the map of process %d %s",
			 process->file.pid, process->file.refusal);
	}
	process->looked_ns = now_ns;
	process->has_file = change != JIT_ABSENT;
	if (change == JIT_REPLACED)
		start_over(process);
	for (int round = 0; round < 2 && process->has_file; round++) {
		if (!read_on(process, cpu_ns + PASS_CPU_NS))
			break;
		process->current_ns = now_ns;
		if (!(flags & PASS_SETTLE) || !send_late_names(process) || round)
			break;
		names->rereads++;
		start_over(process);
	}
	/* A map that was deleted after it was read still tells of the code that it listed. */
	if (!process->has_file && process->current_ns && !process->file.refusal)
		process->current_ns = now_ns;
	process->rested_ns =
		MAX(process->rested_ns, now_ns) +
		REST_FACTOR * MAX(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns - NS_PER_MS, 0);
}

void jit_process_destroy_and_unlock(struct jit_process *process)
{
	struct jit_names *names = process->names;

	jit_table_clear(&process->table, NULL, NULL);
	while (process->wanted)
		unwant(process, process->wanted);
	DL_DELETE(names->processes, process);
	if (process->dump)
		free((char *)process->dump->path);
	free(process->dump);
	free(process);
	pthread_cond_broadcast(&names->passed);
	jit_names_put_and_unlock(names);
}

static void run_pass(void *context)
{
	struct jit_process *process = context;
	struct jit_names *names = process->names;

	pthread_mutex_lock(&names->lock);
	/* Flags that are added while it runs get a round of their own. */
	for (unsigned flags; (flags = TAKE_OR(process->pass_flags, 0));) {
		names->passes++;
		if (flags & PASS_READ || (flags & PASS_SETTLE && process->wanted))
			catch_up(process, flags);
		if (flags & PASS_CLOSE || process->dead ||
		    (!process->is_open && names->open >= MAX_OPEN)) {
			pthread_mutex_unlock(&names->lock);
			jit_file_close(&process->file);
			pthread_mutex_lock(&names->lock);
		}
		names->open -= process->is_open;
		process->is_open = process->file.fd >= 0 || process->file.folder_fd >= 0;
		names->open += process->is_open;
	}
	process->pass_ns = 0;
	if (process->dead && !process->is_open) {
		jit_process_destroy_and_unlock(process);
		return;
	}
	pthread_cond_broadcast(&names->passed);
	pthread_mutex_unlock(&names->lock);
}

void jit_pass_start(struct jit_process *process, unsigned flags, int64_t now_ns)
{
	process->pass_flags |= flags;
	if (process->pass_ns)
		return;
	struct errand *errand = errand_start(ERRAND_LANE_PROCESS(-1 - process->file.pid % LANES),
					     run_pass, NULL, process);
	process->pass_ns = errand ? now_ns : 0;
	errand_put(errand);
}

bool jit_pass_may_read(const struct jit_process *process, int64_t now_ns)
{
	return process->rested_ns - now_ns < REST_FACTOR * BURST_NS;
}

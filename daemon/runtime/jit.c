/*
 * Runtimes reuse addresses, so a name is given only from a table that was brought up to date after
 * the sample was taken. That is a "pass": an errand that looks at the file and reads what is new.
 * Samples come in batches, and one pass serves a batch.
 *
 * A frame that finds no name goes out as its address, which is remembered as wanted. Its name is
 * sent after it once the runtime has written one. If ranges had to be evicted, the file is read
 * again with the wanted ones kept, so a map of any size works in bounded memory.
 *
 * One lock covers all tables, and is never held over a system call that can block.
 */
#include "daemon/runtime/jit.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <utlist.h>
#include <xxhash.h>

#include "daemon/errand.h"
#include "daemon/runtime/jit_file.h"
#include "daemon/runtime/jit_table.h"

#define LANES 6 /* which bounds the threads that hung filesystems can take */
#define MAX_OPEN 256
#define WANTED_BYTES 80
#define PATIENCE_NS (500 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define CLOSE_AFTER_NS (5 * NS_PER_S)
#define FORGET_AFTER_NS (600 * NS_PER_S)
/* Reading takes 2% of a CPU for each process at most, after a first burst. */
#define REST_FACTOR 50
#define BURST_NS (500 * NS_PER_MS)
#define PASS_CPU_NS (250 * NS_PER_MS)

struct wanted {
	uint64_t start, end;
	int64_t sampled_ns; /* 0 if no frame waits for it, and it is only to be kept */
	bool searched;	    /* all of the file has been read with this in mind */
	struct wanted *prev, *next;
};

enum pass_flags {
	PASS_READ = 1,
	PASS_SETTLE = 2, /* read and send late names, if any are wanted */
	PASS_CLOSE = 4,
};

struct jit_process {
	atomic_uint references;
	struct jit_names *names;
	struct binary_id unnamed;
	struct jit_file file; /* the pass's own */

	struct jit_process *prev, *next;
	struct jit_table table;
	struct wanted *wanted;
	void *wanted_tree;
	size_t wanted_count;
	struct origin *dump;
	pid_t tid;
	unsigned pass_flags;
	int64_t pass_ns;    /* when the pass under way was asked for, or 0 */
	int64_t current_ns; /* the table is right for samples up to this */
	int64_t looked_ns, used_ns;
	int64_t rested_ns; /* when the CPU time that passes have used is paid off */
	bool is_open, has_file, dead;
};

struct jit_names {
	pthread_mutex_t lock, late_lock;
	pthread_cond_t passed;
	jit_late_name *late_name;
	void *context;
	struct binary_id named;
	struct jit_process *processes;
	struct jit_pool pool;
	size_t wanted, max_wanted, open, references;
	uint64_t serial, passes, rereads, late_names, dropped, refused;
	char refusal[128];
};

struct jit_names *jit_names_new(size_t limit_bytes, jit_late_name *late_name, void *context)
{
	struct jit_names *names = NEW(struct jit_names);

	pthread_mutex_init(&names->lock, NULL);
	pthread_mutex_init(&names->late_lock, NULL);
	pthread_cond_init(&names->passed, NULL);
	names->late_name = late_name;
	names->context = context;
	names->named = (struct binary_id){ XXH3_64bits("[jit]", 5), BINARY_JIT, .path = "[jit]" };
	names->max_wanted = limit_bytes / 3 / WANTED_BYTES;
	names->pool.limit_bytes = limit_bytes - limit_bytes / 3;
	names->serial = clock_ns(CLOCK_REALTIME);
	names->references = 1;
	return names;
}

static void names_put_and_unlock(struct jit_names *names)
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

static void want(struct jit_process *process, uint64_t address, int64_t sampled_ns)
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
	want(process, address, 0);
}

static void unwant(struct jit_process *process, struct wanted *wanted)
{
	tdelete(wanted, &process->wanted_tree, jit_range_compare);
	DL_DELETE(process->wanted, wanted);
	process->wanted_count--;
	process->names->wanted--;
	free(wanted);
}

static void take_entry(void *context, const struct jit_entry *entry)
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

/* The functions from here to run_pass() are called with the lock, and drop it to do slow work. */

static void empty_table(struct jit_process *process)
{
	process->current_ns = 0;
	jit_table_clear(&process->table, want_kept, process);
	jit_file_rewind(&process->file);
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

	empty_table(process);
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

static void destroy_and_unlock(struct jit_process *process)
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
	names_put_and_unlock(names);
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
		if (flags & PASS_CLOSE || (!process->is_open && names->open >= MAX_OPEN)) {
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
		destroy_and_unlock(process);
		return;
	}
	pthread_cond_broadcast(&names->passed);
	pthread_mutex_unlock(&names->lock);
}

static void start_pass(struct jit_process *process, unsigned flags, int64_t now_ns)
{
	process->pass_flags |= flags;
	if (process->pass_ns)
		return;
	struct errand *errand = errand_start(ERRAND_LANE_PROCESS(-1 - process->file.pid % LANES),
					     run_pass, NULL, process);
	process->pass_ns = errand ? now_ns : 0;
	errand_put(errand);
}

static bool may_read(const struct jit_process *process, int64_t now_ns)
{
	return process->rested_ns - now_ns < REST_FACTOR * BURST_NS;
}

struct jit_process *jit_process_new(struct jit_names *names, pid_t pid)
{
	struct jit_process *process = NEW(struct jit_process);

	process->references = 1;
	process->names = names;
	process->table.pool = &names->pool;
	process->tid = pid;
	jit_file_init(&process->file, pid, (struct jit_parser){ take_entry, process });
	pthread_mutex_lock(&names->lock);
	process->unnamed = names->named;
	process->unnamed.key = XXH3_64bits_withSeed(&pid, sizeof(pid), names->serial++);
	DL_APPEND(names->processes, process);
	names->references++;
	pthread_mutex_unlock(&names->lock);
	return process;
}

struct jit_process *jit_process_get(struct jit_process *process)
{
	if (process)
		atomic_fetch_add(&process->references, 1);
	return process;
}

void jit_process_put(struct jit_process *process)
{
	if (!process || atomic_fetch_sub(&process->references, 1) != 1)
		return;
	struct jit_names *names = process->names;

	pthread_mutex_lock(&names->lock);
	process->dead = true;
	/* Some runtimes write their map as they exit. */
	if (process->wanted || process->is_open || process->pass_ns)
		start_pass(process, PASS_SETTLE | PASS_CLOSE, clock_ns(CLOCK_MONOTONIC));
	if (process->pass_ns || process->is_open)
		pthread_mutex_unlock(&names->lock);
	else
		destroy_and_unlock(process);
}

void jit_process_note_dump(struct jit_process *process, const struct origin *origin)
{
	pthread_mutex_lock(&process->names->lock);
	if (!process->dump) {
		process->dump = xmemdup(origin, sizeof(*origin));
		process->dump->path = xstrdup(origin->path);
		process->looked_ns = 0;
	}
	pthread_mutex_unlock(&process->names->lock);
}

/* Returns whether it is worth waiting for. */
static bool ask_for_pass(struct jit_process *process, int64_t sampled_ns)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);

	if (!process->pass_ns) {
		if (sampled_ns <= process->looked_ns || !may_read(process, now_ns) ||
		    (process->looked_ns && !process->has_file && !process->current_ns &&
		     now_ns - process->looked_ns < RETRY_NS))
			return false;
		start_pass(process, PASS_READ, now_ns);
	}
	return process->pass_ns && now_ns - process->pass_ns < PATIENCE_NS;
}

bool jit_process_frame(struct jit_process *process, pid_t tid, uint64_t address, int64_t sampled_ns,
		       struct frame *frame, char name[JIT_NAME_MAX_BYTES])
{
	struct jit_names *names = process->names;
	const char *found = NULL;
	bool final = true;
	size_t bytes = 0;

	pthread_mutex_lock(&names->lock);
	process->tid = tid;
	process->used_ns = MAX(process->used_ns, sampled_ns);
	if (sampled_ns <= process->current_ns)
		found = jit_table_name(&process->table, address, sampled_ns);
	else
		final = !ask_for_pass(process, sampled_ns);
	if (found) {
		bytes = strlen(found);
		memcpy(name, found, bytes + 1);
	} else {
		want(process, address, MAX(sampled_ns, 1));
	}
	pthread_mutex_unlock(&names->lock);

	*frame = found ? (struct frame){ &names->named, XXH3_64bits(name, bytes), name }
		       : (struct frame){ &process->unnamed, address };
	return final;
}

static bool passes_are_due(const struct jit_names *names, int64_t now_ns)
{
	const struct jit_process *process;

	DL_FOREACH (names->processes, process)
		if (process->pass_ns && now_ns - process->pass_ns < NS_PER_S)
			return true;
	return false;
}

void jit_names_sync(struct jit_names *names)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct timespec deadline = timespec_from_ns(now_ns + NS_PER_S);
	struct jit_process *process;

	pthread_mutex_lock(&names->lock);
	DL_FOREACH (names->processes, process) {
		bool idle = now_ns - process->used_ns > CLOSE_AFTER_NS;

		if (process->wanted && may_read(process, now_ns))
			start_pass(process, PASS_SETTLE | (idle ? PASS_CLOSE : 0), now_ns);
	}
	while (passes_are_due(names, now_ns) &&
	       !pthread_cond_clockwait(&names->passed, &names->lock, CLOCK_MONOTONIC, &deadline))
		;
	pthread_mutex_unlock(&names->lock);
}

void jit_names_sweep(struct jit_names *names)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct jit_process *process;

	pthread_mutex_lock(&names->lock);
	DL_FOREACH (names->processes, process) {
		int64_t idle_ns = now_ns - process->used_ns;
		unsigned settle = process->wanted && may_read(process, now_ns) ? PASS_SETTLE : 0;

		if (process->pass_ns)
			continue;
		if (process->is_open && (idle_ns > CLOSE_AFTER_NS || process->dead)) {
			start_pass(process, settle | PASS_CLOSE, now_ns);
		} else if (settle && idle_ns <= CLOSE_AFTER_NS) {
			start_pass(process, settle, now_ns);
		} else if (process->table.tree && idle_ns > FORGET_AFTER_NS) {
			process->current_ns = 0;
			jit_table_clear(&process->table, NULL, NULL);
			jit_file_rewind(&process->file);
		}
	}
	pthread_mutex_unlock(&names->lock);
}

void jit_names_free(struct jit_names *names)
{
	if (!names)
		return;
	jit_names_sync(names);
	pthread_mutex_lock(&names->late_lock);
	names->late_name = NULL;
	pthread_mutex_unlock(&names->late_lock);
	pthread_mutex_lock(&names->lock);
	names_put_and_unlock(names);
}

void jit_names_status(struct jit_names *names, json_object *status)
{
	json_object *section = json_section(status, "jit");
	const struct jit_process *process;
	size_t with_map = 0, without_map = 0;

	pthread_mutex_lock(&names->lock);
	DL_FOREACH (names->processes, process) {
		with_map += process->has_file;
		without_map += process->looked_ns && !process->has_file;
	}
	json_set_int(section, "processes_with_map", with_map);
	json_set_int(section, "processes_without_map", without_map);
	json_set_int(section, "open", names->open);
	json_set_int(section, "names", names->pool.ranges);
	json_set_int(section, "bytes", names->pool.bytes + names->wanted * WANTED_BYTES);
	json_set_int(section, "max_bytes",
		     names->pool.limit_bytes + names->max_wanted * WANTED_BYTES);
	json_set_int(section, "evicted", names->pool.evicted);
	json_set_int(section, "passes", names->passes);
	json_set_int(section, "rereads", names->rereads);
	json_set_int(section, "wanted", names->wanted);
	json_set_int(section, "wanted_dropped", names->dropped);
	json_set_int(section, "late_names", names->late_names);
	json_set_int(section, "refused", names->refused);
	json_set_string(section, "last_refusal", *names->refusal ? names->refusal : NULL);
	pthread_mutex_unlock(&names->lock);
}

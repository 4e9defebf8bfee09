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
#include <utlist.h>
#include <xxhash.h>

#include "daemon/runtime/jit_pass.h"

#define WANTED_BYTES 80
#define PATIENCE_NS (500 * NS_PER_MS)
#define PROMPT_NS (20 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define CLOSE_AFTER_NS (5 * NS_PER_S)
#define FORGET_AFTER_NS (600 * NS_PER_S)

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

struct jit_process *jit_process_new(struct jit_names *names, pid_t pid)
{
	struct jit_process *process = NEW(struct jit_process);

	process->references = 1;
	process->names = names;
	process->table.pool = &names->pool;
	process->tid = pid;
	jit_file_init(&process->file, pid, (struct jit_parser){ jit_pass_take, process });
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
		jit_pass_start(process, PASS_SETTLE | PASS_CLOSE, clock_ns(CLOCK_MONOTONIC));
	if (process->pass_ns || process->is_open)
		pthread_mutex_unlock(&names->lock);
	else
		jit_process_destroy_and_unlock(process);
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
		if (sampled_ns <= process->looked_ns || !jit_pass_may_read(process, now_ns) ||
		    (process->looked_ns && !process->has_file && !process->current_ns &&
		     now_ns - process->looked_ns < RETRY_NS))
			return false;
		jit_pass_start(process, PASS_READ, now_ns);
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
	} else if (final || clock_ns(CLOCK_MONOTONIC) - process->pass_ns > PROMPT_NS) {
		/* The caller may not wait a slow pass out. */
		jit_process_want(process, address, MAX(sampled_ns, 1));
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

		if (process->wanted && jit_pass_may_read(process, now_ns))
			jit_pass_start(process, PASS_SETTLE | (idle ? PASS_CLOSE : 0), now_ns);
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
		unsigned settle =
			process->wanted && jit_pass_may_read(process, now_ns) ? PASS_SETTLE : 0;

		if (process->pass_ns)
			continue;
		if (process->is_open && (idle_ns > CLOSE_AFTER_NS || process->dead)) {
			jit_pass_start(process, settle | PASS_CLOSE, now_ns);
		} else if (settle && idle_ns <= CLOSE_AFTER_NS) {
			jit_pass_start(process, settle, now_ns);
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
	jit_names_put_and_unlock(names);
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

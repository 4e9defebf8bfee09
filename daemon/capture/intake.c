#include "daemon/capture/intake.h"

#include <sys/sysmacros.h>

#include "common/cursor.h"
#include "daemon/errand.h"
#include "daemon/process/processes.h"

/* Shares of --max-memory. The store takes 40%. */
#define TABLES_SHARE 4
#define QUEUE_SHARE 8
#define PROCESSES_SHARE 12
#define JIT_SHARE 32
#define BYTES_PER_THREAD (8 * KIB)

/*
 * A worker wakes to cold caches, which costs as much as 30 samples, so it gets a second's worth at
 * once. Samples of a process that has just changed do not wait: its files may soon be gone.
 */
#define BATCH_NS NS_PER_S
#define NEWS_NS (5 * NS_PER_S)

#define EXITED_NS (2 * NS_PER_S)
#define SILENT_NS (600 * NS_PER_S)
/* What a process does while it is outside the sampled cgroup goes unrecorded. */
#define SILENT_IN_CGROUP_NS (20 * NS_PER_S)

struct intake {
	struct workshop workshop;
	struct symbols *symbols;
	struct jit_names *jit;
	struct processes *processes;
	struct threads *threads;
	struct queue *queue;
	int64_t silent_ns, realtime_offset_ns, blind_until_ns, flushed_ns;
	bool has_news;
	uint64_t resyncs;
};

static void offer(void *context, const struct binary_sighting *sighting)
{
	symbols_offer(context,
		      &(struct symbols_offer){ sighting->binary, sighting->origin, sighting->fd,
					       sighting->root_fd, sighting->unwind_source,
					       sighting->unwind_advice });
}

static void add_late_name(void *context, const struct binary_id *binary, uint64_t address,
			  const char *name)
{
	symbols_add(context, binary, address, name);
}

struct intake *intake_new(const struct config *config, unsigned workers, struct store *store,
			  struct symbols *symbols)
{
	struct intake *intake = NEW(struct intake);
	size_t memory = MIN((uint64_t)config->max_memory_bytes, SIZE_MAX / 2);

	intake->workshop = (struct workshop){
		store,
		binaries_new(config, memory / TABLES_SHARE, offer, symbols),
		kernel_names_new(),
		read_setting("/proc/sys/kernel/perf_event_max_stack", PERF_MAX_STACK_DEPTH),
	};
	intake->symbols = symbols;
	intake->jit = jit_names_new(memory / JIT_SHARE, add_late_name, symbols);
	intake->processes = processes_new(intake->jit, memory / PROCESSES_SHARE);
	intake->threads = threads_new(memory / BYTES_PER_THREAD);
	intake->silent_ns = config->cgroup ? SILENT_IN_CGROUP_NS : SILENT_NS;
	intake->queue = queue_new(&intake->workshop, workers, memory / QUEUE_SHARE);
	if (intake->queue)
		return intake;
	intake_free(intake);
	return NULL;
}

void intake_free(struct intake *intake)
{
	processes_free(intake->processes);
	if (intake->queue)
		queue_free(intake->queue);
	jit_names_sync(intake->jit);
	threads_free(intake->threads);
	/* An errand that is stuck may yet wake up, and must then find what it refers to. */
	if (!errands_drain(2 * NS_PER_S))
		return;
	jit_names_free(intake->jit);
	kernel_names_free(intake->workshop.kernel);
	binaries_free(intake->workshop.binaries);
	free(intake);
}

void intake_begin(struct intake *intake)
{
	intake->realtime_offset_ns = clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_MONOTONIC);
	queue_begin(intake->queue);
}

bool intake_end(struct intake *intake, int64_t until_ns, uint64_t *mark)
{
	bool is_unsettled = processes_settle(intake->processes, until_ns);

	if (mark || is_unsettled || TAKE_OR(intake->has_news, false) ||
	    until_ns - intake->flushed_ns >= BATCH_NS) {
		uint64_t flushed = queue_flush(intake->queue);

		intake->flushed_ns = until_ns;
		if (mark)
			*mark = flushed;
	}
	return is_unsettled;
}

int64_t intake_realtime_ns(const struct intake *intake, int64_t time_ns)
{
	return time_ns + intake->realtime_offset_ns;
}

static void track_mapping(struct intake *intake, struct cursor record, int64_t time_ns)
{
	struct mapping fields = { .mapped_ns = intake_realtime_ns(intake, time_ns) };
	pid_t pid = cursor_u32(&record), tid = cursor_u32(&record);

	fields.start = cursor_u64(&record);
	fields.end = fields.start + cursor_u64(&record);
	fields.offset = cursor_u64(&record);
	/* We ask for no build IDs. The flag that says there is one leaks from other perf sessions.
	 */
	unsigned major = cursor_u32(&record), minor = cursor_u32(&record);
	fields.device = makedev(major, minor);
	fields.inode = cursor_u64(&record);
	fields.generation = cursor_u64(&record);
	cursor_take(&record, 8);
	const char *path = cursor_string(&record);

	if (record.failed || pid <= 0 || fields.end <= fields.start)
		return;
	CLEANUP(mapping_put) struct mapping *mapping = mapping_new(&fields, path);
	processes_map(intake->processes, pid, tid, mapping, time_ns);
}

static void track_task(struct intake *intake, uint32_t type, struct cursor record, int64_t time_ns)
{
	pid_t pid = cursor_u32(&record), parent_pid = cursor_u32(&record);
	pid_t tid = cursor_u32(&record), parent_tid = cursor_u32(&record);

	if (record.failed || pid <= 0)
		return;
	if (type == PERF_RECORD_FORK)
		threads_fork(intake->threads, pid, tid, parent_pid, parent_tid, time_ns);
	else
		threads_exit(intake->threads, tid, time_ns);
	if (pid == tid && type == PERF_RECORD_FORK)
		processes_fork(intake->processes, pid, parent_pid, time_ns);
	else if (pid == tid)
		processes_exit(intake->processes, pid, time_ns);
}

static void track_comm(struct intake *intake, bool is_exec, struct cursor record, int64_t time_ns)
{
	pid_t pid = cursor_u32(&record), tid = cursor_u32(&record);
	const char *comm = cursor_string(&record);

	if (record.failed || pid <= 0)
		return;
	threads_rename(intake->threads, pid, tid, comm, is_exec, time_ns);
	if (is_exec)
		processes_exec(intake->processes, pid, time_ns);
}

static void track_kernel_symbol(struct intake *intake, struct cursor record, int64_t time_ns)
{
	uint64_t address = cursor_u64(&record);
	uint32_t bytes = cursor_u32(&record);

	cursor_take(&record, 2);
	bool removed = cursor_u16(&record) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	const char *name = cursor_string(&record);
	if (!record.failed)
		kernel_names_note(intake->workshop.kernel, address, bytes, name, removed, time_ns);
}

void intake_track(struct intake *intake, const struct record_header *header, int64_t time_ns)
{
	struct cursor record = cursor_at(header, header->size, sizeof(*header));

	if (header->type == PERF_RECORD_KSYMBOL) {
		track_kernel_symbol(intake, record, time_ns);
	} else if (header->type == PERF_RECORD_CGROUP) {
		uint64_t id = cursor_u64(&record);

		threads_note_cgroup(intake->threads, id, cursor_string(&record));
	} else if (time_ns <= intake->blind_until_ns) {
		return;
	} else if (header->type == PERF_RECORD_LOST) {
		intake_lose_track(intake, time_ns);
	} else if (header->type == PERF_RECORD_MMAP2) {
		track_mapping(intake, record, time_ns);
	} else if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT) {
		track_task(intake, header->type, record, time_ns);
	} else if (header->type == PERF_RECORD_COMM) {
		track_comm(intake, header->misc & PERF_RECORD_MISC_COMM_EXEC, record, time_ns);
	}
}

void intake_lose_track(struct intake *intake, int64_t until_ns)
{
	processes_sweep(intake->processes, INT64_MAX, INT64_MAX);
	threads_sweep(intake->threads, INT64_MAX, INT64_MAX);
	intake->blind_until_ns = until_ns;
	intake->resyncs++;
}

static void attach_space(struct intake *intake, struct job *job)
{
	struct sample *sample = &job->sample;
	const struct user_capture *user = &sample->user;
	struct walk_start start = walk_start(user);
	bool has_run = !sample->kernel_depth || user->stack_bytes || user->branch_count ||
		       (!user->stack && user->chain_depth > 1);

	/* A kernel thread has no user side, nor a process in exec. Only a copy can show that. */
	if (!user->abi)
		job->end = END_ROOT;
	else if (processes_is_starting(intake->processes, sample->pid, has_run))
		job->end = user->stack || !user->chain ? END_ROOT : END_COPY_SHORT;
	else if (sample->time_ns <= intake->blind_until_ns)
		job->end = END_RECORDS_LOST;
	else if (sample->pid <= 0) /* outside our PID namespace, or already reaped */
		job->end = END_NO_MAPPING;
	else
		job->space = processes_space(intake->processes, sample->pid, sample->tid, start.pc,
					     sample->time_ns);
	if (!job->space)
		return;
	/* Above the first frame lie the arguments and the environment, often most of the copy. */
	uint64_t top = job->space->stack_top;

	if (start.sp < top)
		sample->user.stack_bytes = MIN(sample->user.stack_bytes, top - start.sp);
	if (!job->space->first_sample_ns)
		job->space->first_sample_ns = sample->time_ns;
	intake->has_news |= sample->time_ns - job->space->first_sample_ns < NEWS_NS;
}

bool intake_sample(struct intake *intake, const struct channel *channel,
		   const struct sample *sample)
{
	struct job job = { *sample, channel,
			   .realtime_ns = intake_realtime_ns(intake, sample->time_ns) };

	attach_space(intake, &job);
	job.task = threads_view(intake->threads, sample->pid, sample->tid, sample->cgroup_id,
				sample->time_ns);
	if (queue_add(intake->queue, &job))
		return true;
	task_view_put(job.task);
	space_put(job.space);
	return false;
}

void intake_sweep(struct intake *intake, int64_t now_ns)
{
	processes_sweep(intake->processes, now_ns - EXITED_NS, now_ns - intake->silent_ns);
	threads_sweep(intake->threads, now_ns - EXITED_NS, now_ns - intake->silent_ns);
	binaries_sweep(intake->workshop.binaries, now_ns);
	jit_names_sweep(intake->jit);
	queue_sweep(intake->queue);
}

void intake_wait(struct intake *intake, uint64_t mark)
{
	queue_wait(intake->queue, mark);
	jit_names_sync(intake->jit);
}

int64_t intake_cpu_ns(struct intake *intake)
{
	return queue_counters(intake->queue).cpu_ns;
}

static void stacks_status(const struct worker_counters *work, json_object *section)
{
	json_object *ends = json_section(section, "ends");
	uint64_t truncated = 0;

	for (enum walk_end end = END_ROOT + 1; end < END_COUNT; end++) {
		json_set_int(ends, walk_end_name(end), work->ends[end]);
		truncated += work->ends[end];
	}
	json_set_int(section, "whole", work->ends[END_ROOT]);
	json_set_int(section, "truncated", truncated);
	json_set_int(section, "frames", work->frames);
	json_set_int(section, "rule_misses", work->rule_misses);
}

void intake_status(struct intake *intake, json_object *status)
{
	struct process_counters processes = processes_counters(intake->processes);
	struct queue_counters queue = queue_counters(intake->queue);
	json_object *section = json_section(status, "sampling");

	json_set_int(section, "queue_bytes", queue.bytes);
	json_set_int(section, "max_queue_bytes", queue.max_bytes);
	json_set_int(section, "workers", queue.workers);
	stacks_status(&queue.work, json_section(status, "stacks"));

	section = json_section(status, "processes");
	json_set_int(section, "count", processes.count);
	json_set_int(section, "threads", threads_count(intake->threads));
	json_set_int(section, "mapping_bytes", mappings_bytes());
	json_set_int(section, "read_from_proc", processes.snapshots);
	json_set_int(section, "gone_before_read", processes.failed_snapshots);
	json_set_int(section, "evictions", processes.evictions);
	json_set_int(section, "resyncs", intake->resyncs);

	binaries_status(intake->workshop.binaries, status);
	kernel_names_status(intake->workshop.kernel, status);
	jit_names_status(intake->jit, status);
}

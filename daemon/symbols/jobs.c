#include "daemon/symbols/jobs.h"

#include <utlist.h>

#define MAX_JOBS 512
#define MAX_FETCH_JOBS 128
#define MAX_THREADS 10
#define MAX_PER_LANE 2
#define CANCEL_CHECK_NS (100 * NS_PER_MS)

struct job *job_new(enum job_kind kind, const struct binary_id *binary, struct file *file,
		    struct file *root)
{
	struct job *job = NEW(struct job);

	*job = (struct job){ kind, *binary, file_get(file), file_get(root) };
	job->binary.path = xstrdup(binary->path ?: "");
	job->created_ns = clock_ns(CLOCK_MONOTONIC);
	return job;
}

static void job_free(struct job *job)
{
	file_put(job->file);
	file_put(job->root);
	free((char *)job->binary.path);
	free(job->unwind_source);
	free(job->unwind_advice);
	free(job->addresses);
	free(job);
}

/* A hung filesystem or a slow server takes a lane's threads and leaves the others. */
static bool same_lane(const struct job *a, const struct job *b)
{
	return a->kind == b->kind && (!a->file || a->file->device == b->file->device);
}

static bool may_start(const struct job *job, struct job *const *running, size_t count)
{
	unsigned in_lane = 0;

	for (size_t i = 0; i < count; i++) {
		if (!same_lane(running[i], job))
			continue;
		if (running[i]->binary.key == job->binary.key)
			return false;
		in_lane++;
	}
	return in_lane < MAX_PER_LANE;
}

/* The first job that can start. If there is none, when the next one is due, or 0. */
static struct job *next_job(struct jobs *jobs, int64_t *due_ns)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct job *running[MAX_THREADS], *job;
	size_t count = 0;

	*due_ns = 0;
	DL_FOREACH (jobs->queue, job) {
		if (job->running)
			running[count++] = job;
	}
	DL_FOREACH (jobs->queue, job) {
		if (job->running || jobs->stopped || !may_start(job, running, count))
			continue;
		if (job->not_before_ns <= now_ns || jobs->closing)
			return job;
		*due_ns = *due_ns ? MIN(*due_ns, job->not_before_ns) : job->not_before_ns;
	}
	return NULL;
}

static void await_change(struct jobs *jobs, int64_t deadline_ns)
{
	struct timespec deadline = timespec_from_ns(deadline_ns);

	pthread_cond_clockwait(&jobs->changed, &jobs->lock, CLOCK_MONOTONIC, &deadline);
}

static void *serve(void *context);

static void start_thread(struct jobs *jobs)
{
	pthread_t thread;
	int64_t due_ns;

	if (jobs->threads >= MAX_THREADS || (!next_job(jobs, &due_ns) && !due_ns))
		return;
	if (jobs->sleeping) {
		pthread_cond_broadcast(&jobs->changed);
	} else if (!pthread_create(&thread, NULL, serve, jobs)) {
		pthread_detach(thread);
		jobs->threads++;
	}
}

static void *serve(void *context)
{
	struct jobs *jobs = context;
	bool worked = false;

	pthread_setname_np(pthread_self(), "profd-names");
	pthread_mutex_lock(&jobs->lock);
	for (;;) {
		int64_t due_ns;
		struct job *job = next_job(jobs, &due_ns);

		if (job) {
			job->running = worked = true;
			start_thread(jobs);
			pthread_mutex_unlock(&jobs->lock);
			jobs->run(jobs->context, job);
			pthread_mutex_lock(&jobs->lock);
			DL_DELETE(jobs->queue, job);
			jobs->count--;
			jobs->done++;
			job_free(job);
			pthread_cond_broadcast(&jobs->changed);
		} else if (TAKE_OR(worked, false)) {
			pthread_mutex_unlock(&jobs->lock);
			jobs->rest(jobs->context);
			pthread_mutex_lock(&jobs->lock);
		} else if (due_ns && !jobs->sleeping) {
			jobs->sleeping++;
			await_change(jobs, due_ns);
			jobs->sleeping--;
		} else {
			break;
		}
	}
	jobs->threads--;
	pthread_cond_broadcast(&jobs->changed);
	pthread_mutex_unlock(&jobs->lock);
	return NULL;
}

void jobs_init(struct jobs *jobs)
{
	pthread_mutex_init(&jobs->lock, NULL);
	pthread_cond_init(&jobs->changed, NULL);
}

void jobs_add(struct jobs *jobs, struct job *job)
{
	pthread_mutex_lock(&jobs->lock);
	if (jobs->stopped || jobs->count >= (job->kind == JOB_FETCH ? MAX_FETCH_JOBS : MAX_JOBS)) {
		jobs->dropped++;
		job_free(job);
	} else {
		DL_APPEND(jobs->queue, job);
		jobs->count++;
		start_thread(jobs);
	}
	pthread_mutex_unlock(&jobs->lock);
}

/* Jobs that come later are not waited for, or there might be no end to it. */
static bool has_job(const struct jobs *jobs, enum job_kind kind, uint64_t key, int64_t before_ns)
{
	const struct job *job;

	DL_FOREACH (jobs->queue, job) {
		if (job->kind == kind && job->binary.key == key && job->created_ns <= before_ns)
			return true;
	}
	return false;
}

bool jobs_wait(struct jobs *jobs, enum job_kind kind, uint64_t key, int64_t deadline_ns,
	       const atomic_bool *cancelled)
{
	int64_t began_ns = clock_ns(CLOCK_MONOTONIC), now_ns = began_ns;
	bool pending;

	pthread_mutex_lock(&jobs->lock);
	while ((pending = has_job(jobs, kind, key, began_ns)) && now_ns < deadline_ns &&
	       !(cancelled && *cancelled)) {
		await_change(jobs, MIN(deadline_ns, now_ns + CANCEL_CHECK_NS));
		now_ns = clock_ns(CLOCK_MONOTONIC);
	}
	pthread_mutex_unlock(&jobs->lock);
	return !pending;
}

static int64_t oldest_ns(const struct jobs *jobs, enum job_kind kind)
{
	const struct job *job;

	DL_FOREACH (jobs->queue, job) {
		if (job->kind == kind)
			return job->created_ns;
	}
	return 0;
}

int64_t jobs_oldest_ns(struct jobs *jobs, enum job_kind kind)
{
	pthread_mutex_lock(&jobs->lock);
	int64_t created_ns = oldest_ns(jobs, kind);
	pthread_mutex_unlock(&jobs->lock);
	return created_ns;
}

void jobs_drain(struct jobs *jobs, int64_t timeout_ns)
{
	int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + timeout_ns;

	pthread_mutex_lock(&jobs->lock);
	jobs->closing = true;
	pthread_cond_broadcast(&jobs->changed);
	while ((oldest_ns(jobs, JOB_OFFER) || oldest_ns(jobs, JOB_KEEP) ||
		oldest_ns(jobs, JOB_SAVE)) &&
	       clock_ns(CLOCK_MONOTONIC) < deadline_ns)
		await_change(jobs, deadline_ns);
	jobs->stopped = true;
	pthread_mutex_unlock(&jobs->lock);
}

void jobs_deinit(struct jobs *jobs)
{
	struct job *job, *next;

	pthread_mutex_lock(&jobs->lock);
	jobs->stopped = true;
	pthread_cond_broadcast(&jobs->changed);
	while (jobs->threads)
		pthread_cond_wait(&jobs->changed, &jobs->lock);
	pthread_mutex_unlock(&jobs->lock);
	DL_FOREACH_SAFE (jobs->queue, job, next)
		job_free(job);
}

void jobs_status(struct jobs *jobs, json_object *section)
{
	pthread_mutex_lock(&jobs->lock);
	json_set_int(section, "queued", jobs->count);
	json_set_int(section, "max_queued", MAX_JOBS);
	json_set_int(section, "done", jobs->done);
	json_set_int(section, "dropped", jobs->dropped);
	pthread_mutex_unlock(&jobs->lock);
}

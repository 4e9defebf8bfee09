#include "daemon/errand.h"

#include <pthread.h>
#include <utlist.h>

#define MAX_THREADS 48
#define MAX_IDLE_THREADS 2
#define MAX_QUEUED 4096
#define MAX_PER_LANE 3
#define STUCK_NS NS_PER_S

struct errand {
	uint64_t lane;
	void (*run)(void *), (*release)(void *);
	void *context;
	int64_t started_ns;
	bool done;
	unsigned references;
	struct errand *prev, *next;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t work, finished;
	struct errand *queued, *running;
	unsigned queued_count, unreleased, threads, idle;
	uint64_t started, refused;
	int64_t cpu_ns;
} pool = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER };

struct lane_load {
	unsigned busy, stuck;
};

static struct lane_load lane_load(uint64_t lane, int64_t now_ns)
{
	struct lane_load load = { 0 };
	const struct errand *errand;

	DL_FOREACH (pool.running, errand) {
		if (errand->lane != lane)
			continue;
		if (now_ns - errand->started_ns > STUCK_NS)
			load.stuck++;
		else
			load.busy++;
	}
	return load;
}

static bool lane_is_free(struct lane_load load)
{
	return !load.busy && load.stuck < MAX_PER_LANE;
}

static struct errand *next_runnable(void)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct errand *errand;

	DL_FOREACH (pool.queued, errand) {
		if (lane_is_free(lane_load(errand->lane, now_ns))) {
			errand->started_ns = now_ns;
			return errand;
		}
	}
	return NULL;
}

static void *serve(void *unused)
{
	int64_t cpu_ns = 0;

	pthread_setname_np(pthread_self(), "profd-errand");
	pthread_mutex_lock(&pool.lock);
	for (;;) {
		struct errand *errand = next_runnable();

		if (!errand) {
			if (pool.idle >= MAX_IDLE_THREADS)
				break;
			pool.idle++;
			pthread_cond_wait(&pool.work, &pool.lock);
			pool.idle--;
			continue;
		}
		DL_DELETE(pool.queued, errand);
		pool.queued_count--;
		DL_APPEND(pool.running, errand);
		pthread_mutex_unlock(&pool.lock);

		errand->run(errand->context);
		int64_t earlier_ns = TAKE_OR(cpu_ns, clock_ns(CLOCK_THREAD_CPUTIME_ID));

		pthread_mutex_lock(&pool.lock);
		pool.cpu_ns += cpu_ns - earlier_ns;
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is listed */
		DL_DELETE(pool.running, errand);
		errand->done = true;
		pthread_cond_broadcast(&pool.finished);
		pthread_mutex_unlock(&pool.lock);
		errand_put(errand);
		pthread_mutex_lock(&pool.lock);
		pool.unreleased--;
		pthread_cond_broadcast(&pool.finished);
	}
	pool.threads--;
	pthread_mutex_unlock(&pool.lock);
	return NULL;
}

/* Sees to it that there is a thread for each lane that could run. */
static void wake_threads(uint64_t lane, int64_t now_ns)
{
	const struct errand *errand;
	unsigned running, same_lane = 0;
	pthread_t thread;

	if (!lane_is_free(lane_load(lane, now_ns)))
		return;
	DL_COUNT(pool.running, errand, running);
	DL_FOREACH (pool.queued, errand)
		same_lane += errand->lane == lane;
	pthread_cond_signal(&pool.work);
	if (pool.threads - running > pool.queued_count - same_lane || pool.threads >= MAX_THREADS)
		return;
	if (pthread_create(&thread, NULL, serve, NULL) == 0) {
		pthread_detach(thread);
		pool.threads++;
	}
}

struct errand *errand_start(uint64_t lane, void (*run)(void *), void (*release)(void *),
			    void *context)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct errand *errand = NULL;

	pthread_mutex_lock(&pool.lock);
	if (pool.queued_count < MAX_QUEUED && lane_load(lane, now_ns).stuck < MAX_PER_LANE) {
		errand = NEW(struct errand);
		*errand = (struct errand){ lane, run, release, context, .references = 2 };
		DL_APPEND(pool.queued, errand);
		pool.queued_count++;
		pool.unreleased++;
		pool.started++;
		wake_threads(lane, now_ns);
	} else {
		pool.refused++;
	}
	pthread_mutex_unlock(&pool.lock);
	if (!errand && release)
		release(context);
	return errand;
}

static bool await_finish(const struct timespec *deadline)
{
	return pthread_cond_clockwait(&pool.finished, &pool.lock, CLOCK_MONOTONIC, deadline) == 0;
}

bool errand_wait(struct errand *errand, int64_t timeout_ns)
{
	struct timespec deadline = timespec_from_ns(clock_ns(CLOCK_MONOTONIC) + timeout_ns);

	pthread_mutex_lock(&pool.lock);
	while (!errand->done && timeout_ns > 0 && await_finish(&deadline))
		;
	bool done = errand->done;
	pthread_mutex_unlock(&pool.lock);
	return done;
}

void errand_put(struct errand *errand)
{
	if (!errand)
		return;
	pthread_mutex_lock(&pool.lock);
	bool last = --errand->references == 0;
	pthread_mutex_unlock(&pool.lock);
	if (!last)
		return;
	if (errand->release)
		errand->release(errand->context);
	free(errand);
}

bool errands_drain(int64_t timeout_ns)
{
	struct timespec deadline = timespec_from_ns(clock_ns(CLOCK_MONOTONIC) + timeout_ns);

	pthread_mutex_lock(&pool.lock);
	while (pool.unreleased && await_finish(&deadline))
		;
	bool drained = !pool.unreleased;
	pthread_mutex_unlock(&pool.lock);
	return drained;
}

int64_t errands_cpu_ns(void)
{
	pthread_mutex_lock(&pool.lock);
	int64_t cpu_ns = pool.cpu_ns;
	pthread_mutex_unlock(&pool.lock);
	return cpu_ns;
}

void errands_status(json_object *status)
{
	json_object *section = json_section(status, "errands");
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	const struct errand *errand;
	unsigned stuck = 0;

	pthread_mutex_lock(&pool.lock);
	DL_FOREACH (pool.running, errand)
		stuck += now_ns - errand->started_ns > STUCK_NS;
	json_set_int(section, "started", pool.started);
	json_set_int(section, "refused", pool.refused);
	json_set_int(section, "queued", pool.queued_count);
	json_set_int(section, "stuck", stuck);
	pthread_mutex_unlock(&pool.lock);
}

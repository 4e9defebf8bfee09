/*
 * Forks, execs and mappings come through small rings of their own. Samples are large and may be
 * lost under load; that way their loss never makes the process table wrong.
 */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <utlist.h>

#include "common/log.h"
#include "common/request.h"
#include "daemon/capture/cpus.h"
#include "daemon/capture/merge.h"
#include "daemon/capture/pace.h"
#include "daemon/capture/refusal.h"
#include "daemon/errand.h"

#define TRACKING_RING_BYTES (128 * KIB)
#define MIN_RING_BYTES (512 * KIB)
#define MAX_RING_BYTES (8 * MIB)
#define MAX_ALL_RINGS_BYTES (256 * MIB)
#define RING_SPAN_NS (250 * NS_PER_MS)

#define IDLE_WAIT_NS (1500 * NS_PER_MS)
#define RECORDING_WAIT_NS (100 * NS_PER_MS)
#define SETTLE_WAIT_NS (2 * NS_PER_MS)
#define REVIEW_NS NS_PER_S
#define SWEEP_NS (2800 * NS_PER_MS)

#define NO_STACK_COPIES                                                                            \
	"only frame pointers lead to callers, since copying stacks could panic this kernel; "      \
	"for whole stacks set kernel.panic_on_warn and kernel.warn_limit to 0, and restart profd"

struct sampler {
	const struct config *config;
	struct store *store;
	struct intake *intake;
	pthread_t reader;
	int wake_fd;
	_Atomic int64_t drained_ns;

	/* Whoever holds this is the reader: mostly the thread of that name, and a query to sync. */
	pthread_mutex_t lock;
	struct cpus cpus;
	struct source *tracking; /* the first of the list of sources */
	struct source *clock;
	unsigned recordings;
	struct pace pace;
	int64_t *throttled_ns; /* when it began, for each CPU */
	bool was_throttled;
	int64_t kernel_max_hz;
	uint64_t thinned, throttles;
	int64_t swept_ns, unsettled_ns;
	int last_error;
	bool is_stopping;
	struct merge merge;
};

static void on_tracking_record(void *context, const struct record_header *record, unsigned cpu,
			       int64_t time_ns)
{
	struct sampler *sampler = context;

	intake_track(sampler->intake, record, time_ns);
}

static bool on_clock_sample(void *context, struct sample *sample)
{
	struct sampler *sampler = context;

	pace_weigh(&sampler->pace, sample);
	return true;
}

static void on_clock_record(void *context, const struct record_header *record, unsigned cpu,
			    int64_t time_ns)
{
	struct sampler *sampler = context;

	if (record->type == PERF_RECORD_THROTTLE) {
		sampler->throttled_ns[cpu] = time_ns;
		sampler->throttles++;
		sampler->was_throttled = true;
	} else if (record->type == PERF_RECORD_UNTHROTTLE && sampler->throttled_ns[cpu]) {
		pace_throttled(&sampler->pace, time_ns - TAKE_OR(sampler->throttled_ns[cpu], 0));
	}
}

/* Returns the time up to which it has read. The mark is as for intake_end(). */
static int64_t drain(struct sampler *sampler, uint64_t *mark)
{
	int64_t until_ns = clock_ns(CLOCK_MONOTONIC);

	intake_begin(sampler->intake);
	if (merge_drain(&sampler->merge, sampler->tracking, sampler->tracking, until_ns))
		intake_lose_track(sampler->intake, clock_ns(CLOCK_MONOTONIC));
	for (struct source *source = sampler->tracking; source; source = source->next) {
		if (source->spec.hooks.drained)
			source->spec.hooks.drained(source->spec.hooks.context, source, until_ns);
	}
	if (sampler->pace.thinned)
		store_add_gap(sampler->store, &sampler->clock->channel.series,
			      intake_realtime_ns(sampler->intake, until_ns), 0,
			      sampler->pace.thinned);
	sampler->thinned += TAKE_OR(sampler->pace.thinned, 0);

	if (!intake_end(sampler->intake, until_ns, mark))
		sampler->unsettled_ns = 0;
	else if (!sampler->unsettled_ns)
		sampler->unsettled_ns = until_ns;
	sampler->drained_ns = until_ns;
	return until_ns;
}

static int64_t kernel_max_hz(void)
{
	return read_setting("/proc/sys/kernel/perf_event_max_sample_rate", INT32_MAX);
}

/* Queries and recordings are asked for, so they are not charged to the budget. */
static void review_pace(struct sampler *sampler, int64_t now_ns)
{
	int64_t used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + intake_cpu_ns(sampler->intake) +
			  store_cpu_ns(sampler->store) + errands_cpu_ns();

	/* A lowered limit shows as throttling; a raised one only matters while the rate is down. */
	if (TAKE_OR(sampler->was_throttled, false) || sampler->pace.factor > 1)
		sampler->kernel_max_hz = kernel_max_hz();
	if (!pace_review(&sampler->pace, now_ns, sampler->recordings ? -1 : used_ns,
			 sampler->kernel_max_hz))
		return;
	uint64_t period_ns = sampler->pace.factor * sampler->pace.period_ns;

	sampler->clock->spec.attr.sample_period = period_ns;
	sampler->clock->loss_factor = sampler->pace.factor;
	source_control(sampler->clock, PERF_EVENT_IOC_PERIOD, &period_ns);
}

static void sweep(struct sampler *sampler, int64_t now_ns)
{
	int opened = cpus_check(&sampler->cpus, sampler->tracking, now_ns);

	/* What ran on a CPU before its events were opened went unrecorded. */
	if (opened > 0)
		intake_lose_track(sampler->intake, clock_ns(CLOCK_MONOTONIC));
	if (opened < 0 && opened != sampler->last_error)
		log_warning("cannot sample a CPU that came online: %s", strerror(-opened));
	sampler->last_error = MIN(opened, 0);
	intake_sweep(sampler->intake, now_ns);
	sampler->swept_ns = now_ns;
}

/*
 * Each ring would wake us at its own watermark. When samples come so fast that this would be more
 * often than a busy CPU needs, a timer serves them all at once.
 */
static int64_t choose_wait(const struct sampler *sampler, uint64_t samples, int64_t elapsed_ns,
			   int *epoll_fd)
{
	int64_t half_ring = sampler->clock->spec.ring_bytes / RECORD_MAX_BYTES / 2;
	int64_t wait_ns =
		MIN(half_ring * sampler->pace.factor * sampler->pace.period_ns, IDLE_WAIT_NS);
	bool is_busy = 4.0 * samples * wait_ns >= 3.0 * half_ring * elapsed_ns;

	*epoll_fd =
		is_busy ? sampler->cpus.scope.urgent_epoll_fd : sampler->cpus.scope.all_epoll_fd;
	wait_ns = is_busy ? wait_ns : IDLE_WAIT_NS;
	if (sampler->recordings)
		wait_ns = MIN(wait_ns, RECORDING_WAIT_NS);
	if (sampler->unsettled_ns)
		wait_ns = MIN(wait_ns, CLAMP((sampler->drained_ns - sampler->unsettled_ns) / 2,
					     SETTLE_WAIT_NS, RECORDING_WAIT_NS));
	return wait_ns;
}

static void *read_rings(void *context)
{
	struct sampler *sampler = context;
	struct epoll_event events[64];
	int64_t last_ns = 0;
	uint64_t samples = 0;
	int epoll_fd;

	pthread_setname_np(pthread_self(), "profd-reader");
	pthread_mutex_lock(&sampler->lock);
	while (!sampler->is_stopping) {
		int64_t now_ns = drain(sampler, sampler->recordings ? &(uint64_t){ 0 } : NULL);

		if (now_ns - sampler->pace.reviewed_ns >= REVIEW_NS)
			review_pace(sampler, now_ns);
		if (now_ns - sampler->swept_ns >= SWEEP_NS)
			sweep(sampler, now_ns);
		uint64_t fresh =
			sampler->clock->samples - TAKE_OR(samples, sampler->clock->samples);
		int64_t wait_ns =
			choose_wait(sampler, fresh, now_ns - TAKE_OR(last_ns, now_ns), &epoll_fd);

		pthread_mutex_unlock(&sampler->lock);
		wait_ns -= clock_ns(CLOCK_MONOTONIC) - now_ns;
		epoll_wait(epoll_fd, events, ARRAY_SIZE(events), MAX(wait_ns / NS_PER_MS, 1));
		pthread_mutex_lock(&sampler->lock);
	}
	pthread_mutex_unlock(&sampler->lock);
	return NULL;
}

/* Each sample takes its full 64 KiB in the ring. */
static size_t ring_bytes(unsigned frequency_hz, unsigned cpus)
{
	int64_t memory = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	int64_t most = MIN(MIN(MAX_ALL_RINGS_BYTES, memory / 32) / cpus, MAX_RING_BYTES);
	int64_t wanted = RECORD_MAX_BYTES * frequency_hz * RING_SPAN_NS / NS_PER_S;
	int64_t bytes = MIN_RING_BYTES;

	while (bytes < wanted && 2 * bytes <= most)
		bytes *= 2;
	return bytes;
}

static struct source_spec tracking_spec(struct sampler *sampler)
{
	struct source_spec tracking = { .ring_bytes = TRACKING_RING_BYTES,
					.hooks = { .record = on_tracking_record,
						   .context = sampler } };

	source_attr_init(&tracking.attr);
	tracking.attr.type = PERF_TYPE_SOFTWARE;
	tracking.attr.config = PERF_COUNT_SW_DUMMY;
	tracking.attr.sample_type = SAMPLE_TYPE_BASE;
	tracking.attr.mmap = tracking.attr.mmap2 = tracking.attr.comm = tracking.attr.comm_exec =
		true;
	tracking.attr.task = tracking.attr.cgroup = true;
	return tracking;
}

static void add_own_sources(struct sampler *sampler, unsigned cpus)
{
	struct source_spec tracking = tracking_spec(sampler);
	struct source_spec clock = {
		.series = { EVENT_CPU, UNIT_CPU },
		.ring_bytes = ring_bytes(sampler->config->frequency_hz, cpus),
		.hooks = { on_clock_sample, on_clock_record, .context = sampler },
	};

	source_attr_init(&clock.attr);
	clock.attr.type = PERF_TYPE_SOFTWARE;
	clock.attr.config = PERF_COUNT_SW_CPU_CLOCK;
	clock.attr.sample_period = sampler->pace.factor * sampler->pace.period_ns;
	clock.attr.exclude_idle = true;
	clock.attr.wakeup_watermark = clock.ring_bytes / 2 - RECORD_MAX_BYTES / 2;

	struct source *source =
		source_new(&tracking, &sampler->cpus.scope, sampler->intake, sampler->store);
	DL_APPEND(sampler->tracking, source);
	sampler->clock = source_new(&clock, &sampler->cpus.scope, sampler->intake, sampler->store);
	sampler->clock->is_steady = true;
	sampler->clock->loss_factor = sampler->pace.factor;
	DL_APPEND(sampler->tracking, sampler->clock);
}

static void release(struct sampler *sampler)
{
	struct source *source, *next;

	if (sampler->intake)
		intake_free(sampler->intake);
	DL_FOREACH_SAFE (sampler->tracking, source, next)
		source_free(source);
	cpus_deinit(&sampler->cpus);
	close_cleanup(&sampler->wake_fd);
	free(sampler->merge.records.items);
	free(sampler->throttled_ns);
	free(sampler);
}

static bool start(struct sampler *sampler, struct symbols *symbols)
{
	const struct config *config = sampler->config;
	const struct scope *scope = &sampler->cpus.scope;
	unsigned cpus = sysconf(_SC_NPROCESSORS_ONLN);
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	struct epoll_event readable = { EPOLLIN | EPOLLET };

	sampler->drained_ns = now_ns;
	sampler->throttled_ns = xcalloc(scope->cpu_count, sizeof(int64_t));
	sampler->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	sampler->intake = intake_new(config, config->workers ?: MIN(1 + cpus / 64, 8),
				     sampler->store, symbols);
	if (!sampler->intake ||
	    epoll_ctl(scope->all_epoll_fd, EPOLL_CTL_ADD, sampler->wake_fd, &readable) ||
	    epoll_ctl(scope->urgent_epoll_fd, EPOLL_CTL_ADD, sampler->wake_fd, &readable)) {
		log_error("cannot start the workers; raise the limits on threads and descriptors");
		return false;
	}
	pace_init(&sampler->pace, config->frequency_hz, config->cpu_budget * cpus, now_ns);
	sampler->kernel_max_hz = kernel_max_hz();
	pace_review(&sampler->pace, now_ns, -1, sampler->kernel_max_hz);
	add_own_sources(sampler, cpus);
	if (!sampler->clock->spec.attr.sample_stack_user)
		log_warning(NO_STACK_COPIES);

	int opened = cpus_check(&sampler->cpus, sampler->tracking, now_ns);
	if (opened <= 0) {
		refusal_explain(opened ?: -ENODEV, sampler->clock->spec.ring_bytes);
		return false;
	}
	sampler->swept_ns = clock_ns(CLOCK_MONOTONIC);
	if ((errno = pthread_create(&sampler->reader, NULL, read_rings, sampler)))
		log_error("cannot start the reader: %m");
	return !errno;
}

struct sampler *sampler_new(const struct config *config, struct store *store,
			    struct symbols *symbols)
{
	AUTO_FREE struct sampler *sampler = NEW(struct sampler);

	sampler->config = config;
	sampler->store = store;
	pthread_mutex_init(&sampler->lock, NULL);
	if (!cpus_init(&sampler->cpus, config->cgroup))
		return NULL;
	if (!start(sampler, symbols))
		release(TAKE(sampler));
	return TAKE(sampler);
}

/* Called with the lock, which it drops. */
static void drain_and_wait(struct sampler *sampler)
{
	uint64_t mark;

	drain(sampler, &mark);
	if (sampler->unsettled_ns)
		eventfd_write(sampler->wake_fd, 1);
	pthread_mutex_unlock(&sampler->lock);
	intake_wait(sampler->intake, mark);
}

void sampler_sync(struct sampler *sampler)
{
	pthread_mutex_lock(&sampler->lock);
	drain_and_wait(sampler);
}

void sampler_free(struct sampler *sampler)
{
	pthread_mutex_lock(&sampler->lock);
	source_control(sampler->clock, PERF_EVENT_IOC_DISABLE, NULL);
	drain_and_wait(sampler);

	pthread_mutex_lock(&sampler->lock);
	sampler->is_stopping = true;
	pthread_mutex_unlock(&sampler->lock);
	eventfd_write(sampler->wake_fd, 1);
	pthread_join(sampler->reader, NULL);
	release(sampler);
}

bool sampler_is_alive(struct sampler *sampler, int64_t within_ns)
{
	return clock_ns(CLOCK_MONOTONIC) - sampler->drained_ns < within_ns;
}

int sampler_add(struct sampler *sampler, const struct source_spec *spec, struct source **result)
{
	pthread_mutex_lock(&sampler->lock);
	struct source *source =
		source_new(spec, &sampler->cpus.scope, sampler->intake, sampler->store);
	int error = cpus_open_source(&sampler->cpus, source);

	if (error) {
		source_free(source);
	} else {
		DL_APPEND(sampler->tracking, source);
		sampler->recordings++;
		*result = source;
	}
	pthread_mutex_unlock(&sampler->lock);
	eventfd_write(sampler->wake_fd, 1);
	return error;
}

int sampler_follow(struct sampler *sampler, pid_t pid, struct source **source)
{
	struct source_spec tracking = tracking_spec(sampler);

	tracking.pid = pid;
	tracking.attr.inherit = true;
	*source = NULL;
	return sampler->config->cgroup ? sampler_add(sampler, &tracking, source) : 0;
}

void sampler_remove(struct sampler *sampler, struct source *source)
{
	if (!source)
		return;
	pthread_mutex_lock(&sampler->lock);
	source_control(source, PERF_EVENT_IOC_DISABLE, NULL);
	drain(sampler, NULL);
	DL_DELETE(sampler->tracking, source);
	sampler->recordings--;
	drain_and_wait(sampler);
	source_free(source);
}

void sampler_status(struct sampler *sampler, json_object *status)
{
	json_object *section = json_section(status, "sampling");
	const struct config *config = sampler->config;

	pthread_mutex_lock(&sampler->lock);
	json_set_string(section, "cgroup", config->cgroup);
	if (!sampler->clock->spec.attr.sample_stack_user)
		json_set_string(section, "problem", NO_STACK_COPIES);
	json_set_int(section, "cpus", sampler->cpus.online);
	json_set_int(section, "frequency_hz", config->frequency_hz);
	json_set_double(section, "effective_hz",
			(double)config->frequency_hz / sampler->pace.factor);
	json_set_double(section, "cpu_budget", config->cpu_budget);
	json_set_int(section, "samples", sampler->clock->samples);
	json_set_int(section, "lost", sampler->clock->lost);
	json_set_int(section, "thinned", sampler->thinned);
	json_set_int(section, "throttled", sampler->throttles);
	json_set_int(section, "ring_bytes",
		     sampler->cpus.online *
			     (sampler->clock->spec.ring_bytes + TRACKING_RING_BYTES));
	intake_status(sampler->intake, status);
	pthread_mutex_unlock(&sampler->lock);
}

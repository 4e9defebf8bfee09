/*
 * Three threads meet here, under one lock: the reader brings samples, workers bring their stacks,
 * and the recording's own thread reads the map and /proc. It never waits with the lock held.
 */
#include "daemon/record/metering.h"

#include <pthread.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "daemon/record/ledger.h"
#include "daemon/store/store.h"

#define MAX_THREADS 32768
#define SPARE_THREADS 4096
#define BURST_SAMPLES 128
#define SAMPLES_PER_CPU_HZ 1500
#define MAX_SAMPLES_HZ 8000
#define MAX_SLOWDOWN_SHIFT 10
#define STORM_HZ 80000.0
#define WATCH_EVERY_TICKS 4
#define WATCH_US 30000
#define MAX_INJECTIONS 32
#define ENLIST_NS (5 * NS_PER_S)

struct injection {
	struct blocked *blocked;
	uint64_t cookie;
};

struct metering {
	const struct recording_spec *spec;
	struct meter *meter;
	struct source *output;
	struct source *input; /* a software event, or NULL */
	atomic_int open_error;
	size_t max_threads;
	unsigned shift, slowdown_shift, storm_ticks;
	int64_t ticked_ns;
	uint64_t ticked_samples;
	struct recording_totals totals;
	ARRAY(struct meter_thread) readings;

	pthread_mutex_t lock;
	struct ledger ledger;
	ARRAY(struct injection) injections;
};

static bool take_sample(void *context, struct sample *sample)
{
	struct metering *metering = context;
	struct meter_thread reading;

	if (sample->raw_bytes < sizeof(reading) || !recording_wants(metering->spec, sample->pid))
		return false;
	memcpy(&reading, sample->raw, sizeof(reading));
	pthread_mutex_lock(&metering->lock);
	const struct site *site =
		ledger_sample(&metering->ledger, &reading, sample->pid, sample->tid);
	sample->cookie = site ? site_cookie(site) : 0;
	pthread_mutex_unlock(&metering->lock);
	return site;
}

static void take_stack(void *context, const struct stack *stack, uint64_t cookie)
{
	struct metering *metering = context;

	pthread_mutex_lock(&metering->lock);
	sites_unwound(metering->ledger.sites, stack, cookie);
	pthread_mutex_unlock(&metering->lock);
}

static void inject(void *context, struct source *source, int64_t time_ns)
{
	struct metering *metering = context;

	pthread_mutex_lock(&metering->lock);
	__auto_type injections = metering->injections;
	memset(&metering->injections, 0, sizeof(injections));
	pthread_mutex_unlock(&metering->lock);

	ARRAY_FOREACH (injection, injections) {
		const struct blocked *blocked = injection->blocked;
		struct sample sample = { blocked->pid, blocked->tid, time_ns,
					 .count = 1,   .weight = 1,  .cookie = injection->cookie };

		if (blocked->pc)
			sample.user.abi = blocked->sp >> 32 ? PERF_SAMPLE_REGS_ABI_64
							    : PERF_SAMPLE_REGS_ABI_32;
		sample.user.pc = blocked->pc;
		sample.user.sp = blocked->sp;
		sample.user.stack = blocked->stack;
		sample.user.stack_bytes = blocked->stack_bytes;
		source_inject(source, &sample);
		blocked_free(injection->blocked);
	}
	free(injections.items);
}

static void output_opened(void *context, unsigned cpu, int fd)
{
	struct metering *metering = context;

	metering->open_error = meter_set_output(metering->meter, cpu, fd) ?: metering->open_error;
}

static void input_opened(void *context, unsigned cpu, int fd)
{
	struct metering *metering = context;

	metering->open_error = meter_set_input(metering->meter, fd) ?: metering->open_error;
}

/* The input takes a few of its own before it has its program. */
static bool drop_sample(void *context, struct sample *sample)
{
	return false;
}

static void store_stack(void *store, const struct stack *stack)
{
	store_add(store, stack);
}

/* Takes `blocked` and drops the lock. */
static void unwind_and_unlock(struct metering *metering, struct site *site, struct blocked *blocked)
{
	if (site && blocked->kernel_names)
		site_set_kernel_names(site, blocked->kernel_names, blocked->is_kernel_thread);
	if (site)
		ARRAY_PUSH(metering->injections, (struct injection){ blocked, site_cookie(site) });
	else
		blocked_free(blocked);
	bool is_full = metering->injections.count >= MAX_INJECTIONS;
	pthread_mutex_unlock(&metering->lock);
	if (is_full)
		sampler_sync(metering->spec->sampler);
}

static bool enlist(void *context, pid_t pid, pid_t tid)
{
	struct metering *metering = context;
	struct blocked *blocked =
		recording_wants(metering->spec, pid) ? blocked_read(pid, tid, true) : NULL;

	if (blocked) {
		pthread_mutex_lock(&metering->lock);
		unwind_and_unlock(metering, ledger_enlist(&metering->ledger, blocked), blocked);
	}
	if (clock_ns(CLOCK_MONOTONIC) - metering->ledger.start_ns > ENLIST_NS)
		metering->totals.missed_threads = true;
	return !metering->totals.missed_threads && !*metering->spec->cancelled;
}

static int set_allowance(struct metering *metering)
{
	return meter_set_allowance(metering->meter, metering->shift + metering->slowdown_shift,
				   MAX(BURST_SAMPLES >> metering->slowdown_shift, 4));
}

/* Each thread has its own allowance, so with many busy threads all must get less. */
static void keep_to_budget(struct metering *metering, uint64_t samples, int64_t now_ns)
{
	double budget_hz = MAX(MIN(SAMPLES_PER_CPU_HZ * get_nprocs(), MAX_SAMPLES_HZ),
			       2.0 * metering->spec->frequency_hz);
	double load = (double)(samples - metering->ticked_samples) * NS_PER_S /
		      MAX(now_ns - metering->ticked_ns, RECORDING_TICK_NS) / budget_hz;

	if (load < 0.4 && metering->slowdown_shift)
		metering->slowdown_shift--;
	for (unsigned times = 1; times < load && metering->slowdown_shift < MAX_SLOWDOWN_SHIFT;
	     times *= 2)
		metering->slowdown_shift++;
	metering->ticked_samples = samples;
	metering->ticked_ns = now_ns;
	set_allowance(metering);
}

static int add_sources(struct metering *metering)
{
	const struct recording_spec *spec = metering->spec;
	bool is_software = spec->event.method == EVENT_COUNTED &&
			   spec->event.type == PERF_TYPE_SOFTWARE &&
			   !event_raw_tracepoint(&spec->event);
	struct source_spec output = recording_source(spec, false);
	struct source_spec input = recording_source(spec, spec->parent);

	output.attr.type = input.attr.type = PERF_TYPE_SOFTWARE;
	output.attr.sample_period = input.attr.sample_period = 1;
	output.attr.config = PERF_COUNT_SW_BPF_OUTPUT;
	output.attr.sample_type |= PERF_SAMPLE_RAW;
	output.everywhere = output.counts_own_loss = input.counts_own_loss = true;
	output.hooks = (struct source_hooks){ take_sample, NULL,	  inject,
					      take_stack,  output_opened, metering };
	int error = sampler_add(spec->sampler, &output, &metering->output);
	if (error || !is_software)
		return error;

	input.attr.config = spec->event.config;
	input.attr.sample_type = SAMPLE_TYPE_BASE;
	input.ring_bytes = 128 * KIB;
	input.hooks = (struct source_hooks){ drop_sample, .opened = input_opened, metering };
	return sampler_add(spec->sampler, &input, &metering->input);
}

static void metering_free(struct metering *metering)
{
	const struct recording_spec *spec = metering->spec;

	sampler_remove(spec->sampler, metering->input);
	sampler_remove(spec->sampler, metering->output);
	meter_free(metering->meter);
	ledger_close(&metering->ledger);
	sites_free(metering->ledger.sites);
	ARRAY_FOREACH (injection, metering->injections)
		blocked_free(injection->blocked);
	free(metering->injections.items);
	free(metering->readings.items);
	pthread_mutex_destroy(&metering->lock);
	free(metering);
}

static int start_meter(struct metering *metering)
{
	const struct recording_spec *spec = metering->spec;
	const struct perf_event_attr event = { spec->event.type, .config = spec->event.config };
	unsigned thread_hz = spec->frequency_hz ? spec->frequency_hz : RECORD_DEFAULT_HZ;
	struct sysinfo system = { 0 };
	int error;

	sysinfo(&system);
	metering->max_threads = MIN(2 * system.procs + SPARE_THREADS, MAX_THREADS);
	while ((int64_t)thread_hz << metering->shift < NS_PER_S * 7 / 10)
		metering->shift++;
	struct meter_spec meter = { metering->ledger.counts_waits ? NULL : &event,
				    event_raw_tracepoint(&spec->event), spec->config->cgroup,
				    spec->parent, metering->max_threads };
	if ((error = meter_new(&meter, &metering->meter)) || (error = set_allowance(metering)) ||
	    (error = add_sources(metering)) || (error = metering->open_error))
		return error;
	return meter_start(metering->meter);
}

int metering_start(const struct recording_spec *spec, struct metering **result)
{
	struct metering *metering = NEW(struct metering);
	bool enlists = spec->event.method == EVENT_WAITS && !spec->parent;

	metering->spec = spec;
	pthread_mutex_init(&metering->lock, NULL);
	metering->ledger =
		(struct ledger){ sites_new(&spec->event.series, store_stack, spec->store),
				 spec->event.method == EVENT_WAITS, INT64_MAX, enlists };
	int error = start_meter(metering);
	if (error) {
		metering_free(metering);
		return error;
	}
	pthread_mutex_lock(&metering->lock);
	metering->ledger.start_ns = metering->ticked_ns = clock_ns(CLOCK_MONOTONIC);
	pthread_mutex_unlock(&metering->lock);
	*result = metering;
	return 0;
}

static void keep_reading(void *context, const void *reading)
{
	struct metering *metering = context;

	ARRAY_PUSH(metering->readings, *(const struct meter_thread *)reading);
}

/* Returns with the lock, once the samples from before the readings are through. */
static bool read_map_and_lock(struct metering *metering)
{
	metering->readings.count = 0;
	int error = meter_walk(metering->meter, keep_reading, metering);

	metering->totals.missed_threads |= metering->readings.count >= metering->max_threads;
	pthread_mutex_lock(&metering->lock);
	uint64_t cookie = sites_next_cookie(metering->ledger.sites);
	pthread_mutex_unlock(&metering->lock);
	sampler_sync(metering->spec->sampler);
	pthread_mutex_lock(&metering->lock);
	/* What has not been unwound by now was dropped by a full queue. */
	sites_give_up(metering->ledger.sites, cookie);
	return !error;
}

static void explain(struct metering *metering, const struct open_wait *wait)
{
	CLEANUP(blocked_free)
	struct blocked *blocked = blocked_read(wait->pid, wait->tid, true);
	struct meter_thread now;

	if (!blocked || meter_read(metering->meter, wait->task, &now) ||
	    (int64_t)now.out_ns != wait->out_ns || now.woke_ns)
		return;
	pthread_mutex_lock(&metering->lock);
	struct site *site = ledger_explain(&metering->ledger, wait, blocked);
	unwind_and_unlock(metering, site, TAKE(blocked));
}

static void report_gaps(struct metering *metering)
{
	uint64_t thinned = metering->ledger.thinned - metering->totals.thinned;
	uint64_t lost = sites_lost(metering->ledger.sites) - metering->totals.lost;

	if (thinned || lost)
		store_add_gap(metering->spec->store, &metering->spec->event.series,
			      clock_ns(CLOCK_REALTIME), lost, thinned);
	metering->totals.thinned += thinned;
	metering->totals.lost += lost;
	metering->totals.samples = metering->ledger.samples;
}

/* In a storm, wake-ups are watched only now and then, to keep their estimates fresh. */
static void ration_wakeups(struct metering *metering, uint64_t switches_per_cpu, int64_t now_ns)
{
	if ((double)switches_per_cpu * NS_PER_S <
	    STORM_HZ * MAX(now_ns - metering->ticked_ns, RECORDING_TICK_NS)) {
		meter_watch_wakeups(metering->meter, true);
		return;
	}
	if (++metering->storm_ticks % WATCH_EVERY_TICKS == 0 &&
	    !meter_watch_wakeups(metering->meter, true))
		usleep(WATCH_US);
	meter_watch_wakeups(metering->meter, false);
	metering->totals.estimated_wakeups = true;
}

static void catch_up(struct metering *metering)
{
	int64_t read_ns = clock_ns(CLOCK_MONOTONIC);
	ARRAY(struct open_wait) waits = { 0 };
	bool is_whole = read_map_and_lock(metering);
	struct open_wait wait;

	ARRAY_FOREACH (reading, metering->readings)
		if (ledger_reading(&metering->ledger, reading, read_ns, &wait))
			ARRAY_PUSH(waits, wait);
	if (is_whole)
		ledger_sweep(&metering->ledger, read_ns);
	/* A thread that switches has another to switch to. */
	uint64_t switches_per_cpu =
		MAX(2 * metering->ledger.busiest,
		    (metering->ledger.thinned - metering->totals.thinned) / get_nprocs());
	report_gaps(metering);
	pthread_mutex_unlock(&metering->lock);

	int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + RECORDING_TICK_NS / 10;
	for (size_t i = 0; i < waits.count && clock_ns(CLOCK_MONOTONIC) < deadline_ns; i++)
		explain(metering, &waits.items[i]);
	free(waits.items);
	if (metering->ledger.counts_waits)
		ration_wakeups(metering, switches_per_cpu, read_ns);
	keep_to_budget(metering, metering->totals.samples, read_ns);
}

void metering_tick(struct metering *metering)
{
	if (metering->ledger.is_enlisting) {
		threads_visit(metering->spec->config->cgroup, enlist, metering);
		pthread_mutex_lock(&metering->lock);
		metering->ledger.is_enlisting = false;
		pthread_mutex_unlock(&metering->lock);
	}
	catch_up(metering);
}

static void end_silent_waits(struct metering *metering, int64_t end_ns)
{
	size_t count;

	pthread_mutex_lock(&metering->lock);
	AUTO_FREE struct open_wait *silent = ledger_silent(&metering->ledger, &count);
	pthread_mutex_unlock(&metering->lock);
	for (size_t i = 0; i < count && clock_ns(CLOCK_MONOTONIC) - end_ns < ENLIST_NS; i++) {
		CLEANUP(blocked_free)
		struct blocked *blocked = blocked_read(silent[i].pid, silent[i].tid, false);

		pthread_mutex_lock(&metering->lock);
		if (blocked)
			ledger_end_silent(&metering->ledger, blocked, end_ns);
		pthread_mutex_unlock(&metering->lock);
	}
}

struct recording_totals metering_finish(struct metering *metering)
{
	const struct recording_spec *spec = metering->spec;
	struct open_wait unused;

	if (metering->ledger.counts_waits)
		catch_up(metering);
	int64_t end_ns = clock_ns(CLOCK_MONOTONIC);
	meter_stop(metering->meter);
	sampler_remove(spec->sampler, TAKE(metering->input));
	read_map_and_lock(metering);
	ARRAY_FOREACH (reading, metering->readings) {
		ledger_reading(&metering->ledger, reading, end_ns, &unused);
		ledger_end_wait(&metering->ledger, reading, end_ns);
	}
	pthread_mutex_unlock(&metering->lock);
	end_silent_waits(metering, end_ns);

	sampler_remove(spec->sampler, TAKE(metering->output));
	ledger_close(&metering->ledger);
	sites_give_up(metering->ledger.sites, UINT64_MAX);
	report_gaps(metering);
	struct recording_totals totals = metering->totals;
	metering_free(metering);
	return totals;
}

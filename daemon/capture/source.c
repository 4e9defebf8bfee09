#include "daemon/capture/source.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "common/cursor.h"

#define MAX_GAP_PIECES 600

/* The kernel warns of a record of odd size (see ring.h), and any program can bring one about. */
static bool may_copy_stacks(void)
{
	return !read_setting("/proc/sys/kernel/panic_on_warn", 0) &&
	       read_setting("/proc/sys/kernel/warn_limit", 0) != 1;
}

void source_attr_init(struct perf_event_attr *attr)
{
	bool copies = may_copy_stacks();

	*attr = (struct perf_event_attr){
		.size = sizeof(*attr),
		.sample_type = SAMPLE_TYPE_BASE | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |
			       PERF_SAMPLE_CGROUP | (copies ? PERF_SAMPLE_STACK_USER : 0),
		.sample_regs_user = arch_sample_mask(),
		.sample_stack_user = copies ? CAPTURE_STACK_BYTES : 0,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};
}

struct source *source_new(const struct source_spec *spec, const struct scope *scope,
			  struct intake *intake, struct store *store)
{
	struct source *source = NEW(struct source);

	*source = (struct source){
		.spec = *spec,
		.channel = { spec->series, spec->hooks.unwound, spec->hooks.context },
		.scope = scope,
		.intake = intake,
		.store = store,
		.loss_factor = 1,
		.cpus = xcalloc(scope->cpu_count, sizeof(*source->cpus)),
	};
	source->spec.filter = spec->filter ? xstrdup(spec->filter) : NULL;
	source->spec.attr.read_format = PERF_FORMAT_LOST;
	source->spec.attr.watermark = true;
	if (!spec->attr.wakeup_watermark)
		source->spec.attr.wakeup_watermark = spec->ring_bytes / 4;
	for (unsigned cpu = 0; cpu < scope->cpu_count; cpu++)
		source->cpus[cpu].ring.fd = -1;
	return source;
}

void source_free(struct source *source)
{
	for (unsigned cpu = 0; cpu < source->scope->cpu_count; cpu++)
		source_close_cpu(source, cpu);
	free((char *)source->spec.filter);
	free(source->cpus);
	free(source);
}

static int open_event(struct source *source, unsigned cpu)
{
	struct source_spec *spec = &source->spec;
	bool by_cgroup = spec->pid <= 0 && !spec->everywhere && source->scope->cgroup_fd >= 0;
	int target = by_cgroup ? source->scope->cgroup_fd : spec->pid > 0 ? spec->pid : -1;
	unsigned long flags = by_cgroup ? PERF_FLAG_PID_CGROUP : 0;
	struct perf_event_attr attr = spec->attr;

	/* Until it has a ring, it would only lose samples. */
	attr.disabled = true;
	int fd = event_open(&attr, target, cpu, flags);
	if (fd == -EINVAL) {
		/* Before Linux 6.0. */
		attr.read_format = 0;
		fd = event_open(&attr, target, cpu, flags);
	}
	return fd;
}

static int prepare(struct source *source, unsigned cpu, int fd)
{
	const struct source_spec *spec = &source->spec;
	struct epoll_event readable = { EPOLLIN | EPOLLET };

	if ((spec->filter && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, spec->filter)) ||
	    epoll_ctl(source->scope->all_epoll_fd, EPOLL_CTL_ADD, fd, &readable) ||
	    (!source->is_steady &&
	     epoll_ctl(source->scope->urgent_epoll_fd, EPOLL_CTL_ADD, fd, &readable)) ||
	    (!spec->attr.disabled && ioctl(fd, PERF_EVENT_IOC_ENABLE, 0)))
		return -errno;
	if (spec->hooks.opened)
		spec->hooks.opened(spec->hooks.context, cpu, fd);
	return 0;
}

int source_open_cpu(struct source *source, unsigned cpu)
{
	struct source_cpu *state = &source->cpus[cpu];
	int fd = open_event(source, cpu);

	*state = (struct source_cpu){ .ring.fd = -1, .last_ns = clock_ns(CLOCK_MONOTONIC) };
	int error = fd < 0 ? fd : ring_map(&state->ring, fd, source->spec.ring_bytes);
	if (!error && (error = prepare(source, cpu, fd)))
		source_close_cpu(source, cpu);
	return error;
}

void source_close_cpu(struct source *source, unsigned cpu)
{
	ring_close(&source->cpus[cpu].ring);
}

int source_control(struct source *source, unsigned long request, const void *argument)
{
	int error = 0;

	for (unsigned cpu = 0; cpu < source->scope->cpu_count; cpu++) {
		int fd = source->cpus[cpu].ring.fd;

		if (fd >= 0 && ioctl(fd, request, argument))
			error = -errno;
	}
	return error;
}

/* When exactly they were lost is unknown, so they are spread over the seconds of the gap. */
static void report_loss(struct source *source, uint64_t lost, int64_t since_ns, int64_t until_ns)
{
	uint64_t pieces = CLAMP((until_ns - since_ns) / NS_PER_S + 1, 1, MAX_GAP_PIECES);

	if (source->spec.counts_own_loss)
		return;
	source->lost += lost;
	pieces = MIN(pieces, lost);
	for (uint64_t piece = 0; piece < pieces; piece++) {
		int64_t time_ns = since_ns + (until_ns - since_ns) / (2 * pieces) * (2 * piece + 1);
		uint64_t count = lost / pieces + (piece < lost % pieces);

		store_add_gap(source->store, &source->channel.series,
			      intake_realtime_ns(source->intake, time_ns), count, 0);
	}
}

static void note_loss(struct source *source, struct source_cpu *state, uint64_t total,
		      int64_t now_ns)
{
	if (total <= state->lost_reported || !source->spec.series.event[0])
		return;
	report_loss(source, (total - state->lost_reported) * source->loss_factor,
		    MIN(state->last_ns, now_ns), now_ns);
	state->lost_reported = total;
}

void source_overflowed(struct source *source, unsigned cpu, int64_t now_ns)
{
	struct {
		uint64_t count, lost;
	} values;

	if (read(source->cpus[cpu].ring.fd, &values, sizeof(values)) == sizeof(values))
		note_loss(source, &source->cpus[cpu], values.lost, now_ns);
}

void source_inject(struct source *source, const struct sample *sample)
{
	if (intake_sample(source->intake, &source->channel, sample))
		source->samples++;
	else
		report_loss(source, sample->count, sample->time_ns, sample->time_ns);
}

void source_deliver(struct source *source, unsigned cpu, const struct record_header *record,
		    int64_t time_ns)
{
	const struct source_hooks *hooks = &source->spec.hooks;
	struct source_cpu *state = &source->cpus[cpu];
	struct sample sample;

	if (record->type == PERF_RECORD_LOST) {
		struct cursor fields = cursor_at(record, record->size, sizeof(*record) + 8);

		state->lost_by_records += cursor_u64(&fields);
		note_loss(source, state, state->lost_by_records, time_ns);
	}
	state->last_ns = time_ns;
	if (record->type != PERF_RECORD_SAMPLE) {
		if (hooks->record)
			hooks->record(hooks->context, record, cpu, time_ns);
	} else if (sample_decode(&sample, &source->spec.attr, record)) {
		sample.cpu = cpu;
		if (!hooks->sample || hooks->sample(hooks->context, &sample))
			source_inject(source, &sample);
	}
}

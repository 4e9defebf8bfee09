#include "daemon/record/meter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "daemon/record/meter_code.h"

#define MAX_CPUS 8192

struct meter {
	struct meter_links links;
	struct perf_event_attr event;
	const char *raw_tracepoint;
	int input_program_fd, wakeup_program_fd, wakeup_fd;
	ARRAY(int) attachments; /* closing one detaches its program */
};

static int link_cgroup(struct meter_links *links, const char *path)
{
	AUTO_CLOSE int folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder_fd < 0)
		return -errno;
	links->cgroup_fd = map_new(BPF_MAP_TYPE_CGROUP_ARRAY, "profd_cgroup", 4, 4, 1);
	return links->cgroup_fd < 0 ? links->cgroup_fd : map_set(links->cgroup_fd, 0, &folder_fd);
}

static int link_parent(struct meter_links *links, pid_t parent)
{
	AUTO_FREE char *status_path = xasprintf("/proc/%d/status", parent);
	AUTO_FREE char *namespace_path = xasprintf("/proc/%d/ns/pid", parent);
	AUTO_FREE char *status = read_file(status_path, MIB, &(size_t){ 0 });
	struct stat namespace;

	if (!status || stat(namespace_path, &namespace))
		return -errno;
	/* The kernel's own form of a device number. */
	links->namespace_device = major(namespace.st_dev) << 20 | minor(namespace.st_dev);
	links->namespace_inode = namespace.st_ino;
	links->parent = parent;
	char *pids = strstr(status, "\nNSpid:");
	for (pids = pids ? pids + strlen("\nNSpid:") : NULL; pids && *pids == '\t';)
		links->parent = strtol(pids + 1, &pids, 10);
	return 0;
}

static int link_maps(struct meter_links *links, const struct meter_spec *spec)
{
	links->threads_fd = map_new(BPF_MAP_TYPE_HASH, "profd_threads", 8,
				    sizeof(struct meter_thread), spec->max_threads);
	if (links->threads_fd < 0)
		return links->threads_fd;
	links->output_fd = map_new(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "profd_output", 4, 4, MAX_CPUS);
	if (links->output_fd < 0)
		return links->output_fd;
	links->allowance_fd = map_new(BPF_MAP_TYPE_ARRAY, "profd_allowance", 4,
				      sizeof(struct meter_allowance), 1);
	if (links->allowance_fd < 0)
		return links->allowance_fd;
	if (spec->parent)
		return link_parent(links, spec->parent);
	return spec->cgroup ? link_cgroup(links, spec->cgroup) : 0;
}

static int load_event_program(const struct meter *meter, enum bpf_prog_type type)
{
	struct program program = { 0 };

	/* 0 spares a software event its own sample. At a tracepoint it would silence other tracers.
	 */
	code_event(&program, &meter->links, type != BPF_PROG_TYPE_PERF_EVENT);
	return program_load(&program, type, "profd_event");
}

int meter_new(const struct meter_spec *spec, struct meter **result)
{
	struct meter *meter = NEW(struct meter);

	meter->links = (struct meter_links){ -1, -1, -1, -1, .counts_waits = !spec->event };
	meter->input_program_fd = meter->wakeup_program_fd = meter->wakeup_fd = -1;
	meter->raw_tracepoint = spec->raw_tracepoint;
	if (spec->event)
		meter->event = *spec->event;
	int error = link_maps(&meter->links, spec);
	if (!error && meter->event.type == PERF_TYPE_SOFTWARE && !spec->raw_tracepoint) {
		meter->input_program_fd = load_event_program(meter, BPF_PROG_TYPE_PERF_EVENT);
		error = MIN(meter->input_program_fd, 0);
	}
	if (error)
		meter_free(TAKE(meter));
	*result = meter;
	return error;
}

void meter_free(struct meter *meter)
{
	if (!meter)
		return;
	meter_stop(meter);
	close_cleanup(&meter->input_program_fd);
	close_cleanup(&meter->wakeup_program_fd);
	close_cleanup(&meter->links.threads_fd);
	close_cleanup(&meter->links.output_fd);
	close_cleanup(&meter->links.allowance_fd);
	close_cleanup(&meter->links.cgroup_fd);
	free(meter->attachments.items);
	free(meter);
}

int meter_set_output(struct meter *meter, unsigned cpu, int event_fd)
{
	return map_set(meter->links.output_fd, cpu, &event_fd);
}

int meter_set_input(struct meter *meter, int event_fd)
{
	return ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, meter->input_program_fd) ? -errno : 0;
}

int meter_set_allowance(struct meter *meter, unsigned shift, unsigned burst)
{
	return map_set(meter->links.allowance_fd, 0, &(struct meter_allowance){ shift, burst });
}

static int keep_attachment(struct meter *meter, int fd)
{
	if (fd >= 0)
		ARRAY_PUSH(meter->attachments, fd);
	return MIN(fd, 0);
}

/* The program runs on every CPU. The event is only there to hold it, and stays off. */
static int attach_to_tracepoint(struct meter *meter, enum bpf_prog_type type)
{
	struct perf_event_attr attr = { PERF_TYPE_TRACEPOINT, sizeof(attr), meter->event.config,
					.disabled = true };
	AUTO_CLOSE int program_fd = load_event_program(meter, type);

	if (program_fd < 0)
		return program_fd;
	AUTO_CLOSE int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
		return -errno;
	return keep_attachment(meter, TAKE_FD(fd));
}

static void code_raw_event(struct program *program, const struct meter_links *links)
{
	code_event(program, links, 0);
}

int meter_watch_wakeups(struct meter *meter, bool watch)
{
	struct program program = { 0 };

	if (!watch) {
		close_cleanup(&meter->wakeup_fd);
		meter->wakeup_fd = -1;
		return 0;
	}
	if (meter->wakeup_program_fd < 0) {
		code_wakeup(&program, &meter->links);
		meter->wakeup_program_fd =
			program_load(&program, BPF_PROG_TYPE_RAW_TRACEPOINT, "profd_wakeup");
	}
	if (meter->wakeup_program_fd >= 0 && meter->wakeup_fd < 0)
		meter->wakeup_fd = program_attach_raw(meter->wakeup_program_fd, "sched_wakeup");
	return MIN(meter->wakeup_program_fd < 0 ? meter->wakeup_program_fd : meter->wakeup_fd, 0);
}

int meter_start(struct meter *meter)
{
	bool waits = meter->links.counts_waits, command = meter->links.parent;
	/* In an order that lets no thread be seen by halves. */
	const struct {
		bool needed;
		const char *tracepoint, *name;
		void (*write)(struct program *program, const struct meter_links *links);
	} hooks[] = {
		{ true, "sched_process_free", "profd_free", code_free },
		{ true, "sched_process_exit", "profd_exit", code_exit },
		{ command, "sched_process_exec", "profd_exec", code_exec },
		{ command || waits, "sched_process_fork", "profd_fork", code_fork },
		{ waits, "sched_switch", "profd_switch", code_switch },
		{ meter->raw_tracepoint, meter->raw_tracepoint, "profd_event", code_raw_event },
	};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(hooks) && !error; i++) {
		struct program program = { 0 };

		if (!hooks[i].needed)
			continue;
		if (hooks[i].write == code_switch && (error = meter_watch_wakeups(meter, true)))
			break;
		hooks[i].write(&program, &meter->links);
		AUTO_CLOSE int fd =
			program_load(&program, BPF_PROG_TYPE_RAW_TRACEPOINT, hooks[i].name);
		error = fd < 0 ? fd
			       : keep_attachment(meter,
						 program_attach_raw(fd, hooks[i].tracepoint));
	}
	if (error || meter->raw_tracepoint || meter->event.type != PERF_TYPE_TRACEPOINT)
		return error;
	error = attach_to_tracepoint(meter, BPF_PROG_TYPE_TRACEPOINT);
	/* Probes that were added with `perf probe` are listed as tracepoints too. */
	return error == -EINVAL ? attach_to_tracepoint(meter, BPF_PROG_TYPE_KPROBE) : error;
}

void meter_stop(struct meter *meter)
{
	while (meter->attachments.count)
		close(meter->attachments.items[--meter->attachments.count]);
	meter_watch_wakeups(meter, false);
}

int meter_read(struct meter *meter, uint64_t task, struct meter_thread *thread)
{
	return map_get(meter->links.threads_fd, task, thread);
}

int meter_walk(struct meter *meter, void (*take)(void *context, const void *thread), void *context)
{
	return map_walk(meter->links.threads_fd, sizeof(struct meter_thread), take, context);
}

int meter_probe(void)
{
	struct program program = { 0 };

	emit_return(&program, 0);
	AUTO_CLOSE int fd = program_load(&program, BPF_PROG_TYPE_RAW_TRACEPOINT, "profd_probe");
	return MIN(fd, 0);
}

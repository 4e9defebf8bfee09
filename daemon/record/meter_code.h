/* The meter's BPF programs. */
#pragma once

#include "daemon/record/bpf.h"
#include "daemon/record/meter.h"

struct meter_allowance {
	uint64_t shift, burst;
};

/* What the programs are written around. */
struct meter_links {
	int threads_fd, output_fd, allowance_fd;
	int cgroup_fd; /* a map that holds the cgroup, or -1 */
	/* The parent of a command, as its own PID namespace knows it; or zeros. */
	uint64_t namespace_device, namespace_inode;
	pid_t parent;
	bool counts_waits;
};

/* For the raw tracepoints of the scheduler. */
void code_switch(struct program *program, const struct meter_links *links);
void code_wakeup(struct program *program, const struct meter_links *links);
void code_fork(struct program *program, const struct meter_links *links);
void code_exec(struct program *program, const struct meter_links *links);
void code_exit(struct program *program, const struct meter_links *links);
void code_free(struct program *program, const struct meter_links *links);

/* For a software event or any tracepoint. */
void code_event(struct program *program, const struct meter_links *links, int32_t result);

/* What /proc tells of threads that are not running, without stopping or waking them. */
#pragma once

#include <sys/types.h>

#include "common/util.h"

struct blocked {
	pid_t pid, tid;
	int64_t read_ns; /* CLOCK_MONOTONIC, by when all this had been read */
	bool is_runnable, is_kernel_thread;
	int64_t cpu_ns;

	/* Only of one that slept all the while that these were read. */
	char *kernel_names; /* a line each, innermost first; or NULL */
	uint64_t pc, sp;    /* zeros in a kernel thread */
	uint8_t *stack;
	size_t stack_bytes;
};

/* NULL if the thread has exited, or its process is stuck. */
struct blocked *blocked_read(pid_t pid, pid_t tid, bool with_stack);
void blocked_free(struct blocked *blocked);
DEFINE_CLEANUP(struct blocked *, blocked_free)

/* Visits the threads of a cgroup and those below it, or with NULL all, while `visit` is true. */
void threads_visit(const char *cgroup, bool (*visit)(void *context, pid_t pid, pid_t tid),
		   void *context);

/* Who a sample belongs to: name, user and cgroup of each thread. For the reader alone. */
#pragma once

#include <stdatomic.h>

#include "daemon/stack.h"

/* Unchanging. Any thread may put it back. */
struct task_view {
	struct task task;
	atomic_uint references;
	char cgroup[];
};

void task_view_put(struct task_view *view);

struct threads *threads_new(size_t limit);
void threads_free(struct threads *threads);

void threads_fork(struct threads *threads, pid_t pid, pid_t tid, pid_t parent_pid, pid_t parent_tid,
		  int64_t time_ns);
void threads_rename(struct threads *threads, pid_t pid, pid_t tid, const char *comm, bool is_exec,
		    int64_t time_ns);
void threads_exit(struct threads *threads, pid_t tid, int64_t time_ns);
void threads_note_cgroup(struct threads *threads, uint64_t id, const char *path);

/* Returns a reference. */
struct task_view *threads_view(struct threads *threads, pid_t pid, pid_t tid, uint64_t cgroup_id,
			       int64_t time_ns);

/* Forgets threads that exited before the one time, or were last heard of before the other. */
void threads_sweep(struct threads *threads, int64_t exited_ns, int64_t heard_ns);
size_t threads_count(const struct threads *threads);

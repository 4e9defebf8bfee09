#include "daemon/process/threads.h"

#include <string.h>
#include <uthash.h>
#include <xxhash.h>

#include "daemon/process/cgroups.h"
#include "daemon/process/procfs.h"

/* No record tells of setuid(). Programs mostly call it as they start, so look often at first. */
#define FIRST_REFRESH_NS (100 * NS_PER_MS)
#define REFRESH_NS (10 * NS_PER_S)
#define UNKNOWN_COMM "[unknown]"

struct thread {
	pid_t tid, pid;
	uid_t uid;
	char comm[16]; /* "" until it is known */
	uint64_t cgroup_id;
	bool cgroup_is_exact;
	int64_t born_ns, heard_ns, exited_ns, refresh_ns;
	struct task_view *view; /* NULL until it is sampled */
	UT_hash_handle hh;
};

struct threads {
	struct thread *all;
	size_t limit;
	struct cgroups *cgroups;
};

void task_view_put(struct task_view *view)
{
	if (view && !--view->references)
		free(view);
}

struct threads *threads_new(size_t limit)
{
	struct threads *threads = NEW(struct threads);

	*threads = (struct threads){ .limit = limit, .cgroups = cgroups_new() };
	return threads;
}

void threads_free(struct threads *threads)
{
	threads_sweep(threads, INT64_MAX, INT64_MAX);
	cgroups_free(threads->cgroups);
	free(threads);
}

static struct thread *find(struct threads *threads, pid_t tid)
{
	struct thread *thread;

	HASH_FIND(hh, threads->all, &tid, sizeof(tid), thread);
	return thread;
}

static void forget(struct threads *threads, struct thread *thread)
{
	HASH_DEL(threads->all, thread);
	task_view_put(thread->view);
	free(thread);
}

static struct thread *add(struct threads *threads, pid_t pid, pid_t tid, int64_t time_ns)
{
	struct thread *thread = find(threads, tid);

	if (thread)
		forget(threads, thread);
	else if (HASH_COUNT(threads->all) >= threads->limit)
		forget(threads, threads->all);
	thread = NEW(struct thread);
	*thread = (struct thread){ tid, pid, -1, .born_ns = time_ns, .heard_ns = time_ns };
	HASH_ADD(hh, threads->all, tid, sizeof(tid), thread);
	return thread;
}

static struct thread *hear(struct threads *threads, pid_t pid, pid_t tid, int64_t time_ns)
{
	struct thread *thread = find(threads, tid);

	if (!thread || thread->pid != pid)
		thread = add(threads, pid, tid, time_ns);
	thread->heard_ns = time_ns;
	return thread;
}

static struct thread *hear_named(struct threads *threads, pid_t pid, pid_t tid, int64_t time_ns)
{
	struct thread *thread = hear(threads, pid, tid, time_ns);

	if (!thread->comm[0] && !procfs_comm(pid, tid, thread->comm))
		memcpy(thread->comm, UNKNOWN_COMM, sizeof(UNKNOWN_COMM));
	return thread;
}

static bool refresh_user(struct thread *thread, int64_t time_ns)
{
	if (time_ns < thread->refresh_ns || thread->exited_ns)
		return false;
	thread->refresh_ns =
		time_ns + CLAMP(time_ns - thread->born_ns, FIRST_REFRESH_NS, REFRESH_NS);
	procfs_status(thread->pid, thread->tid, &thread->uid, &(pid_t){ 0 });
	return true;
}

/* A child that is gone by the time its samples are read has only what it inherited. */
void threads_fork(struct threads *threads, pid_t pid, pid_t tid, pid_t parent_pid, pid_t parent_tid,
		  int64_t time_ns)
{
	struct thread *parent = hear_named(threads, parent_pid, parent_tid, time_ns);

	if (parent->uid == (uid_t)-1 || parent->born_ns < time_ns - NS_PER_S)
		refresh_user(parent, time_ns);
	struct thread inherited = *parent, *child = add(threads, pid, tid, time_ns);

	child->uid = inherited.uid;
	if (strcmp(inherited.comm, UNKNOWN_COMM) != 0)
		memcpy(child->comm, inherited.comm, sizeof(child->comm));
}

void threads_rename(struct threads *threads, pid_t pid, pid_t tid, const char *comm, bool is_exec,
		    int64_t time_ns)
{
	struct thread *thread = hear(threads, pid, tid, time_ns);

	memset(thread->comm, 0, sizeof(thread->comm));
	memcpy(thread->comm, comm, strnlen(comm, sizeof(thread->comm) - 1));
	if (is_exec) {
		thread->born_ns = time_ns;
		thread->refresh_ns = thread->exited_ns = 0;
	}
}

void threads_exit(struct threads *threads, pid_t tid, int64_t time_ns)
{
	struct thread *thread = find(threads, tid);

	if (thread)
		thread->exited_ns = time_ns;
}

void threads_note_cgroup(struct threads *threads, uint64_t id, const char *path)
{
	cgroups_note(threads->cgroups, id, path);
}

static void renew_view(struct thread *thread, const char process_comm[16], const char *cgroup)
{
	struct task_view *view = xcalloc(1, sizeof(*view) + strlen(cgroup) + 1);
	struct task *task = &view->task;

	view->references = 1;
	task->pid = thread->pid;
	task->tid = thread->tid;
	task->uid = thread->uid;
	memcpy(task->comm, thread->comm, sizeof(task->comm));
	memcpy(task->process_comm, process_comm, sizeof(task->process_comm));
	task->cgroup = memcpy(view->cgroup, cgroup, strlen(cgroup));
	task->key = XXH3_64bits_withSeed(cgroup, strlen(cgroup),
					 XXH3_64bits(task, offsetof(struct task, process_comm) +
								   sizeof(task->process_comm)));
	task_view_put(thread->view);
	thread->view = view;
}

struct task_view *threads_view(struct threads *threads, pid_t pid, pid_t tid, uint64_t cgroup_id,
			       int64_t time_ns)
{
	char process_comm[16];

	memcpy(process_comm, hear_named(threads, pid, pid, time_ns)->comm, sizeof(process_comm));
	struct thread *thread = hear_named(threads, pid, tid, time_ns);
	bool refreshed = refresh_user(thread, time_ns);
	const struct task *old = thread->view ? &thread->view->task : NULL;

	if (!old || thread->cgroup_id != cgroup_id || (refreshed && !thread->cgroup_is_exact)) {
		const char *exact = cgroups_path(threads->cgroups, cgroup_id);
		AUTO_FREE char *current = exact ? NULL : procfs_cgroup(pid, tid);

		renew_view(thread, process_comm, exact ?: current ?: old ? old->cgroup : "");
		thread->cgroup_id = cgroup_id;
		thread->cgroup_is_exact = exact;
	} else if (old->uid != thread->uid || strcmp(old->comm, thread->comm) != 0 ||
		   strcmp(old->process_comm, process_comm) != 0) {
		renew_view(thread, process_comm, old->cgroup);
	}
	thread->view->references++;
	return thread->view;
}

void threads_sweep(struct threads *threads, int64_t exited_ns, int64_t heard_ns)
{
	struct thread *thread, *next;

	HASH_ITER (hh, threads->all, thread, next) {
		if (thread->heard_ns < (thread->exited_ns ? exited_ns : heard_ns))
			forget(threads, thread);
	}
}

size_t threads_count(const struct threads *threads)
{
	return HASH_COUNT(threads->all);
}

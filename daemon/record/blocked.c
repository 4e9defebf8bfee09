#include "daemon/record/blocked.h"

#include <dirent.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>

#include "daemon/errand.h"
#include "daemon/unwind/capture.h"

#define PF_KTHREAD 0x00200000
#define PATIENCE_NS (500 * NS_PER_MS)

struct request {
	struct blocked *blocked;
	bool with_stack, lives;
};

void blocked_free(struct blocked *blocked)
{
	if (!blocked)
		return;
	free(blocked->kernel_names);
	free(blocked->stack);
	free(blocked);
}

static char *read_about(const struct blocked *blocked, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", blocked->pid, blocked->tid, name);
	return read_file(path, 64 * KIB, &(size_t){ 0 });
}

static bool read_state(struct blocked *blocked)
{
	AUTO_FREE char *stat = read_about(blocked, "stat");
	char *field = stat ? strrchr(stat, ')') : NULL;

	if (!field || !field[1] || strchr("ZX", field[2]))
		return false;
	blocked->is_runnable = field[2] == 'R';
	for (int number = 2; field && number < 14; number++) {
		if (number == 9)
			blocked->is_kernel_thread = strtoul(field, NULL, 10) & PF_KTHREAD;
		field = strchr(field + 1, ' ');
	}
	for (int times = 0; field && times < 2; times++)
		blocked->cpu_ns += strtoll(field, &field, 10) * (NS_PER_S / sysconf(_SC_CLK_TCK));
	return true;
}

/* Leaves of "[<0>] do_poll+0x1d/0x90 [module]" the function. */
static char *read_kernel_names(const struct blocked *blocked)
{
	char *text = read_about(blocked, "stack"), *end = text;

	for (const char *line = text; line && (line = strstr(line, "] "));) {
		const char *name = line + 2;
		size_t bytes = strcspn(name, "+\n");

		if (!(line = strchr(name, '\n')))
			break;
		/* It is an address where the kernel has no name. */
		if (name[bytes] != '+')
			continue;
		memmove(end, name, bytes);
		end += bytes;
		*end++ = '\n';
	}
	if (end)
		*end = '\0';
	return text;
}

/* The line is a system call's number and arguments, if any, and then sp and pc. */
static void read_user_stack(struct blocked *blocked, const char *line)
{
	const char *pc = strrchr(line, ' '), *sp = pc ? memrchr(line, ' ', pc - line) : NULL;

	if (!sp)
		return;
	blocked->sp = strtoull(sp, NULL, 16);
	blocked->pc = strtoull(pc, NULL, 16);
	if (!blocked->pc || blocked->sp > UINTPTR_MAX)
		return;
	blocked->stack = xmalloc(CAPTURE_STACK_BYTES);
	struct iovec here = { blocked->stack, CAPTURE_STACK_BYTES };
	struct iovec there = { (void *)(uintptr_t)blocked->sp, CAPTURE_STACK_BYTES };
	ssize_t bytes = process_vm_readv(blocked->tid, &here, 1, &there, 1, 0);

	blocked->stack_bytes = MAX(bytes, 0);
}

static bool same_text(const char *before, const char *after)
{
	return !strcmp(before ? before : "", after ? after : "");
}

static void read_stack(struct blocked *blocked)
{
	/* This counts the times that it has run, where the kernel has it. */
	AUTO_FREE char *runs = read_about(blocked, "schedstat");
	AUTO_FREE char *line = read_about(blocked, "syscall");

	if (line && !strncmp(line, "running", strlen("running")))
		return;
	blocked->kernel_names = read_kernel_names(blocked);
	if (line)
		read_user_stack(blocked, line);

	AUTO_FREE char *line_after = read_about(blocked, "syscall");
	AUTO_FREE char *runs_after = read_about(blocked, "schedstat");
	if (!same_text(line, line_after) || !same_text(runs, runs_after)) {
		free(TAKE(blocked->kernel_names));
		blocked->pc = blocked->sp = blocked->stack_bytes = 0;
	}
}

static void request_run(void *context)
{
	struct request *request = context;

	request->lives = read_state(request->blocked);
	if (request->lives && request->with_stack && !request->blocked->is_runnable)
		read_stack(request->blocked);
	request->blocked->read_ns = clock_ns(CLOCK_MONOTONIC);
}

static void request_free(void *context)
{
	struct request *request = context;

	blocked_free(request->blocked);
	free(request);
}

struct blocked *blocked_read(pid_t pid, pid_t tid, bool with_stack)
{
	struct request *request = NEW(struct request);

	*request = (struct request){ NEW(struct blocked), with_stack };
	*request->blocked = (struct blocked){ pid, tid };
	CLEANUP(errand_put)
	struct errand *errand =
		errand_start(ERRAND_LANE_PROCESS(pid), request_run, request_free, request);

	if (!errand || !errand_wait(errand, PATIENCE_NS) || !request->lives)
		return NULL;
	return TAKE(request->blocked);
}

struct visitor {
	bool (*visit)(void *context, pid_t pid, pid_t tid);
	void *context;
	bool goes_on;
};

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(FTS *, fts_close)

static pid_t next_number(DIR *folder)
{
	for (struct dirent *entry; folder && (entry = readdir(folder));) {
		pid_t number = strtol(entry->d_name, NULL, 10);

		if (number > 0)
			return number;
	}
	return 0;
}

static void visit_process(struct visitor *visitor, pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/task", pid);
	CLEANUP(closedir) DIR *folder = opendir(path);

	for (pid_t tid; visitor->goes_on && (tid = next_number(folder));)
		visitor->goes_on = visitor->visit(visitor->context, pid, tid);
}

static void visit_cgroups(struct visitor *visitor, const char *top)
{
	CLEANUP(fts_close)
	FTS *walk = fts_open((char *[]){ (char *)top, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);

	for (FTSENT *entry; walk && visitor->goes_on && (entry = fts_read(walk));) {
		if (entry->fts_info != FTS_D)
			continue;
		AUTO_FREE char *path = xasprintf("%s/cgroup.procs", entry->fts_path);
		AUTO_FREE char *list = read_file(path, 4 * MIB, &(size_t){ 0 });

		for (char *rest = list, *line; (line = strsep(&rest, "\n"));)
			visit_process(visitor, strtol(line, NULL, 10));
	}
}

void threads_visit(const char *cgroup, bool (*visit)(void *context, pid_t pid, pid_t tid),
		   void *context)
{
	struct visitor visitor = { visit, context, true };

	if (cgroup) {
		visit_cgroups(&visitor, cgroup);
		return;
	}
	CLEANUP(closedir) DIR *folder = opendir("/proc");
	for (pid_t pid; visitor.goes_on && (pid = next_number(folder));)
		visit_process(&visitor, pid);
}

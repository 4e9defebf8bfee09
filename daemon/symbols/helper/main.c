/*
 * The helper's side. The daemon runs itself once more as a fork server without privileges, and
 * hands that a socket for each task. The child that it forks gets the files through that socket,
 * so the server never touches one, and a hung filesystem or a crash costs one child.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "daemon/binary/debugfile_facts.h"
#include "daemon/symbols/helper/main.h"
#include "daemon/symbols/helper/sandbox.h"
#include "daemon/symbols/helper/tasks.h"

#define SOCKET_FD 0
#define FLUSH_BYTES (64 * KIB)

static struct helper_request request;
static struct buffer output;

static void flush(void)
{
	for (size_t done = 0; done < output.count;) {
		ssize_t wrote = write(SOCKET_FD, output.items + done, output.count - done);

		if (wrote <= 0)
			_exit(1);
		done += wrote;
	}
	output.count = 0;
}

static void add_record(bool is_last, uint64_t address, const void *data, size_t bytes)
{
	struct record_header header = { is_last, bytes, address };

	buffer_add(&output, &header, sizeof(header));
	buffer_add(&output, data, bytes);
	if (is_last || request.unbuffered || output.count >= FLUSH_BYTES)
		flush();
}

static void emit(uint64_t address, const void *data, size_t bytes)
{
	add_record(false, address, data, bytes);
}

static bool is_unchanged(int fd)
{
	struct stat file;

	return !sandbox_fstat(fd, &file) && (uint64_t)file.st_size == request.file_bytes &&
	       file_written_ns(file.st_mtim.tv_sec, file.st_mtim.tv_nsec) ==
		       request.file_written_ns;
}

static Elf *open_elf(int fd)
{
	return fd < 0 ? NULL : elf_begin(fd, ELF_C_READ_MMAP, NULL);
}

static const char *run_task(const int *fds, const char *payload, uint64_t *result)
{
	if (request.task == TASK_FETCH)
		return task_fetch(payload, emit, result);

	/* libelf needs fstat() to map a file. It reads no more than the headers yet. */
	elf_version(EV_CURRENT);
	Elf *elf = open_elf(fds[0]), *alt = open_elf(fds[1]);
	const char *problem;

	if (sandbox_seal(SOCKET_FD))
		return HELPER_UNCONFINED;
	if (request.task == TASK_DEMANGLE)
		return task_demangle(payload, request.payload_bytes, emit);
	if (elf_kind(elf) != ELF_K_ELF)
		problem = "it is not a readable ELF file";
	else if (request.task == TASK_SYMBOLS)
		problem = task_symbols(elf, emit, result);
	else if (request.task == TASK_COPY)
		problem = task_copy(elf, emit);
	else
		problem = task_places(elf, alt, (const void *)payload,
				      request.payload_bytes / sizeof(uint64_t), emit);
	return is_unchanged(fds[0]) ? problem : "it changed while it was being read";
}

__attribute__((noreturn)) static void serve_task(int socket)
{
	int fds[HELPER_MAX_FDS];
	uint64_t result = 0;

	dup2(socket, SOCKET_FD);
	closefrom(STDOUT_FILENO);
	if (!wire_receive(SOCKET_FD, &request, sizeof(request), fds))
		_exit(1);
	const char *problem =
		sandbox_limit(request.seconds, request.background) ? HELPER_UNCONFINED : NULL;
	char *payload = xcalloc(request.payload_bytes + 1, 1);

	for (size_t done = 0; done < request.payload_bytes;) {
		ssize_t got = read(SOCKET_FD, payload + done, request.payload_bytes - done);

		if (got <= 0)
			_exit(1);
		done += got;
	}
	problem = problem ?: run_task(fds, payload, &result);
	add_record(true, result, problem, problem ? strlen(problem) : 0);
	_exit(0);
}

static int64_t usage_ns(int who)
{
	struct rusage usage;

	getrusage(who, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NS_PER_S +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * NS_PER_US;
}

static void reap(int signal_fd)
{
	struct signalfd_siginfo signal;

	(void)!read(signal_fd, &signal, sizeof(signal));
	while (waitpid(-1, NULL, WNOHANG) > 0)
		;
	int64_t cpu_ns = usage_ns(RUSAGE_SELF) + usage_ns(RUSAGE_CHILDREN);
	wire_send(SOCKET_FD, &cpu_ns, sizeof(cpu_ns), NULL, 0);
}

void helper_serve(void)
{
	sigset_t blocked;

	closefrom(STDERR_FILENO + 1);
	prctl(PR_SET_NAME, "profd-symbols", 0, 0, 0);
	/* A signal to the whole group is for the daemon, which still needs us as it stops. */
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	int signal_fd = signalfd(-1, &blocked, SFD_NONBLOCK);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGHUP);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	if (signal_fd < 0 || chdir("/") || sandbox_drop_privileges()) {
		fprintf(stderr, "profd: the symbol helper cannot give up its privileges: %m\n");
		_exit(1);
	}

	for (;;) {
		struct pollfd events[] = { { SOCKET_FD, POLLIN }, { signal_fd, POLLIN } };
		int fds[HELPER_MAX_FDS];
		char token;

		poll(events, ARRAY_SIZE(events), -1);
		if (events[1].revents)
			reap(signal_fd);
		if (!events[0].revents)
			continue;
		if (!wire_receive(SOCKET_FD, &token, sizeof(token), fds))
			_exit(0);
		if (!fork())
			serve_task(fds[0]);
		close(fds[0]);
	}
}

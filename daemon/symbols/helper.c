#include "daemon/symbols/helper.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/log.h"
#include "daemon/symbols/helper/main.h"
#include "daemon/symbols/symbols.h"

#define MAX_STUCK 64
#define MAX_STUCK_PER_DEVICE 2
#define RESPAWN_NS NS_PER_S
#define EXIT_WAIT_MS 500
#define NOT_RUNNING "the helper process does not start"

struct stuck {
	int socket;
	uint64_t device;
};

struct helper {
	pthread_mutex_t lock;
	int stop_fd, server_fd;
	pid_t server_pid;
	int64_t spawned_ns;
	int64_t server_cpu_ns, earlier_cpu_ns;
	ARRAY(struct stuck) stuck; /* past their time, and maybe beyond the reach of signals */
	const char *problem;
	uint64_t runs, crashes, timeouts;
};

/* A program that does not hand over to the helper must not be run as one. */
static bool can_serve;

void symbols_helper_main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], HELPER_ARGUMENT))
		helper_serve();
	can_serve = true;
}

static void spawn_server(struct helper *helper)
{
	char *arguments[] = { "profd", HELPER_ARGUMENT, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int pair[2];

	helper->spawned_ns = clock_ns(CLOCK_MONOTONIC);
	if (!can_serve || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return;
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &all);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, pair[1], STDIN_FILENO);
	errno = posix_spawn(&helper->server_pid, "/proc/self/exe", &actions, &attributes, arguments,
			    environ);
	if (errno) {
		log_error("cannot start the symbol helper: %m");
		close(pair[0]);
	} else {
		helper->server_fd = pair[0];
	}
	close(pair[1]);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
}

/* Takes in the server's reports, and notices if it has gone. */
static void poll_server(struct helper *helper)
{
	int64_t cpu_ns;

	while (helper->server_fd >= 0) {
		ssize_t got = recv(helper->server_fd, &cpu_ns, sizeof(cpu_ns), MSG_DONTWAIT);

		if (got == sizeof(cpu_ns)) {
			helper->server_cpu_ns = cpu_ns;
		} else if (got < 0 && errno == EAGAIN) {
			return;
		} else {
			close(TAKE_FD(helper->server_fd));
			waitpid(helper->server_pid, NULL, 0);
			helper->earlier_cpu_ns += TAKE_OR(helper->server_cpu_ns, 0);
		}
	}
}

struct helper *helper_new(void)
{
	struct helper *helper = NEW(struct helper);

	pthread_mutex_init(&helper->lock, NULL);
	helper->stop_fd = eventfd(0, EFD_CLOEXEC);
	helper->server_fd = -1;
	spawn_server(helper);
	return helper;
}

void helper_stop(struct helper *helper)
{
	eventfd_write(helper->stop_fd, 1);
}

void helper_free(struct helper *helper)
{
	if (helper->server_fd >= 0) {
		shutdown(helper->server_fd, SHUT_WR);
		poll(&(struct pollfd){ helper->server_fd, POLLRDHUP }, 1, EXIT_WAIT_MS);
		poll_server(helper);
		close_cleanup(&helper->server_fd);
	}
	ARRAY_FOREACH (stuck, helper->stuck)
		close(stuck->socket);
	free(helper->stuck.items);
	close(helper->stop_fd);
	free(helper);
}

static unsigned stuck_on(struct helper *helper, uint64_t device)
{
	unsigned count = 0;

	for (size_t i = helper->stuck.count; i--;) {
		struct stuck *stuck = &helper->stuck.items[i];

		if (poll(&(struct pollfd){ stuck->socket, POLLRDHUP }, 1, 0) > 0) {
			close(stuck->socket);
			*stuck = helper->stuck.items[--helper->stuck.count];
		} else {
			count += device && stuck->device == device;
		}
	}
	return count;
}

/* A socket to a new helper, or -errno. */
static int fork_helper(struct helper *helper, uint64_t device)
{
	int pair[2];

	if (stuck_on(helper, device) >= MAX_STUCK_PER_DEVICE)
		return -ETIMEDOUT;
	poll_server(helper);
	if (helper->server_fd < 0 && clock_ns(CLOCK_MONOTONIC) - helper->spawned_ns > RESPAWN_NS)
		spawn_server(helper);
	if (helper->server_fd < 0) {
		helper->problem = NOT_RUNNING;
		return -ECHILD;
	}
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return -errno;
	AUTO_CLOSE int ours = pair[0], theirs = pair[1];
	return wire_send(helper->server_fd, "", 1, &theirs, 1) ?: TAKE_FD(ours);
}

struct channel {
	int socket, stop_fd;
	int64_t deadline_ns;
};

static int transfer(const struct channel *channel, short direction, void *data, size_t bytes)
{
	for (char *at = data, *end = at + bytes; at < end;) {
		struct pollfd events[] = { { channel->socket, direction },
					   { channel->stop_fd, POLLIN } };
		ssize_t moved =
			direction == POLLIN
				? recv(channel->socket, at, end - at, MSG_DONTWAIT)
				: send(channel->socket, at, end - at, MSG_DONTWAIT | MSG_NOSIGNAL);
		int64_t left_ns = channel->deadline_ns - clock_ns(CLOCK_MONOTONIC);

		if (moved > 0) {
			at += moved;
			continue;
		}
		if (left_ns <= 0)
			return -ETIMEDOUT;
		/* A reset says that nobody read the request, so the input is not to blame. */
		if (!moved || errno != EAGAIN)
			return moved ? -ECHILD : -EPIPE;
		poll(events, ARRAY_SIZE(events), left_ns / NS_PER_MS + 1);
		if (events[1].revents)
			return -ECANCELED;
	}
	return 0;
}

static int converse(const struct channel *channel, struct helper_call *call)
{
	AUTO_FREE char *data = NULL;
	size_t capacity = 0;
	struct record_header header;
	int result = wire_send(channel->socket, &call->request, sizeof(call->request), call->fds,
			       call->request.fd_count);

	if (result)
		return -ECHILD;
	if (call->request.payload_bytes)
		result = transfer(channel, POLLOUT, (void *)call->payload,
				  call->request.payload_bytes);
	while (!result && !(result = transfer(channel, POLLIN, &header, sizeof(header)))) {
		if (header.bytes > RECORD_MAX_BYTES)
			return -EPIPE;
		data = array_grow(data, &capacity, header.bytes, 1);
		if ((result = transfer(channel, POLLIN, data, header.bytes)))
			break;
		if (header.is_last) {
			call->result = header.address;
			snprintf(call->problem, sizeof(call->problem), "%.*s", (int)header.bytes,
				 data);
			return header.bytes ? -EBADMSG : 0;
		}
		result = call->record(call->context, header.address, data, header.bytes);
	}
	return result;
}

static const char *explain(int result)
{
	switch (result) {
	case -EPIPE:
		return "the helper crashed on it or ran out of memory";
	case -ETIMEDOUT:
		return "it took too long";
	case -ECHILD:
		return NOT_RUNNING;
	case -EDQUOT:
		return "there is no room for it within max-size";
	default:
		return strerrordesc_np(-result) ?: "unknown error";
	}
}

int helper_run(struct helper *helper, struct helper_call *call)
{
	int64_t left_ns = call->deadline_ns - clock_ns(CLOCK_MONOTONIC);

	call->request.seconds = left_ns / NS_PER_S + 1;
	*call->problem = '\0';
	pthread_mutex_lock(&helper->lock);
	AUTO_CLOSE int socket = left_ns > 0 ? fork_helper(helper, call->device) : -ETIMEDOUT;
	pthread_mutex_unlock(&helper->lock);
	struct channel channel = { socket, helper->stop_fd, call->deadline_ns };
	int result = socket < 0 ? socket : converse(&channel, call);

	pthread_mutex_lock(&helper->lock);
	helper->runs += socket >= 0;
	helper->crashes += result == -EPIPE;
	helper->timeouts += result == -ETIMEDOUT;
	if (result == -ETIMEDOUT && socket >= 0 && helper->stuck.count < MAX_STUCK)
		ARRAY_PUSH(helper->stuck, (struct stuck){ TAKE_FD(socket), call->device });
	if (!strcmp(call->problem, HELPER_UNCONFINED))
		helper->problem = HELPER_UNCONFINED;
	else if (!result)
		helper->problem = NULL;
	pthread_mutex_unlock(&helper->lock);
	if (result && !*call->problem)
		snprintf(call->problem, sizeof(call->problem), "%s", explain(result));
	return result == -EPIPE ? -EBADMSG : result;
}

int64_t helper_cpu_ns(struct helper *helper)
{
	pthread_mutex_lock(&helper->lock);
	poll_server(helper);
	/* A server that has been waited for is in the daemon's own RUSAGE_CHILDREN. */
	int64_t cpu_ns = helper->server_cpu_ns;
	pthread_mutex_unlock(&helper->lock);
	return cpu_ns;
}

const char *helper_status(struct helper *helper, json_object *section)
{
	pthread_mutex_lock(&helper->lock);
	poll_server(helper);
	stuck_on(helper, 0);
	json_set_int(section, "helper_runs", helper->runs);
	json_set_int(section, "helper_crashes", helper->crashes);
	json_set_int(section, "helper_timeouts", helper->timeouts);
	json_set_int(section, "helpers_stuck", helper->stuck.count);
	json_set_int(section, "helper_cpu_ns", helper->earlier_cpu_ns + helper->server_cpu_ns);
	const char *problem = helper->problem;
	pthread_mutex_unlock(&helper->lock);
	return problem;
}

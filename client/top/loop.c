/* One thread: while the daemon works on a query, the connection's hook keeps the keys alive. */
#include <curses.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "client/progress.h"
#include "client/top/top.h"
#include "common/log.h"

#define PATIENCE_NS (400 * NS_PER_MS)
#define IDLE_RATIO 4 /* times as long between queries as they take, to spare a busy host */

static volatile sig_atomic_t ending_signal;

static void signal_note(int number)
{
	ending_signal = number;
}

static void signal_crash(int number)
{
	endwin(); /* NOLINT(bugprone-signal-handler): the process is lost either way */
	signal(number, SIG_DFL);
	raise(number);
}

static void signals_catch(void)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };
	static const int crashes[] = { SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL };

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		sigaction(endings[i], &(struct sigaction){ .sa_handler = signal_note }, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(crashes); i++)
		signal(crashes[i], signal_crash);
}

/* Waits that long for a key, handles all there are, and draws. */
static void keys_handle(struct top *top, int wait_ms)
{
	struct pollfd input = { STDIN_FILENO, POLLIN };

	poll(&input, 1, wait_ms);
	for (int key; !top->quitting && (key = getch()) != ERR;) {
		if (key == ('l' & 0x1f))
			clearok(curscr, true);
		else if (key != KEY_RESIZE)
			top_press(top, key);
	}
	if (ending_signal || (input.revents & (POLLHUP | POLLERR | POLLNVAL)))
		top->quitting = true;
	top_draw(top);
}

static bool while_waiting(void *context, int64_t waited_ns)
{
	struct top *top = context;

	top->loading |= waited_ns > PATIENCE_NS;
	keys_handle(top, 0);
	return !top->quitting && !top->stale;
}

/* The present is at the sparkline's right edge, and a window in the past towards its middle. */
static int sparkline_fetch(struct top *top, struct connection *connection,
			   struct selection selection, int64_t now_s)
{
	int steps = CLAMP(COLS - 20, 10, 300);
	int64_t step_s = history_step_s(top->window_s, steps / 4);

	selection.until_s = MIN(selection.until_s + step_s * (steps / 3), now_s);
	selection.since_s = MAX(selection.until_s / step_s - steps, 0) * step_s;
	return history_fetch(connection, &(struct timeline_request){ selection, step_s },
			     &top->history);
}

static int refresh_data(struct top *top, struct connection *connection)
{
	const struct options *options = top->options;
	int64_t now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S, paused_s = top->until_s;
	struct calltree_options shape = { top->group_by, .by_binary = true };
	struct profile_request request = { options->selection, calltree_grouping(top->group_by),
					   options->inlined, options->lines };
	CLEANUP(profile_free) struct profile *profile = NULL;

	top->stale = false;
	request.selection.until_s = top->until_s ?: now_s;
	request.selection.since_s = MAX(request.selection.until_s - top->window_s, 0);

	int error = profile_fetch(connection, &request, &profile);

	/* A pause keeps what was on screen when it was asked for. */
	if (!error && paused_s == top->until_s) {
		top_set_tree(top, calltree_new(&shape, profile, NULL));
		error = sparkline_fetch(top, connection, request.selection, now_s);
	}
	top->loading = false;
	if (error != -ECANCELED)
		snprintf(top->problem, sizeof(top->problem), "%s%s", error ? "Trying again: " : "",
			 error ? connection->error : "");
	return error;
}

int top_loop(struct top *top, struct connection *connection)
{
	signals_catch();

	SCREEN *screen = newterm(NULL, stdout, stdin);
	int refusal = 0;

	if (!screen) {
		log_error("cannot drive a terminal of type '%s'; try TERM=xterm-256color, or "
			  "'profctl top | cat' for one snapshot",
			  getenv("TERM"));
		return EXIT_FAILURE;
	}
	cbreak();
	noecho();
	nodelay(stdscr, true);
	keypad(stdscr, true);
	set_escdelay(50);
	curs_set(0);
	paints_init();
	connection->waiting = while_waiting;
	connection->waiting_context = top;
	top->stale = true;
	for (int64_t due_ns = 0; !top->quitting;) {
		int64_t start_ns = clock_ns(CLOCK_MONOTONIC);
		bool follows = !top->until_s || *top->problem;

		if (top->stale || (follows && start_ns >= due_ns)) {
			int error = refresh_data(top, connection);

			/* Asking again would not help. */
			if (!top->tree && (error == -EINVAL || error == -EACCES)) {
				refusal = error;
				break;
			}

			int64_t took_ns = clock_ns(CLOCK_MONOTONIC) - start_ns;
			int64_t to_next_second_ns = NS_PER_S - clock_ns(CLOCK_REALTIME) % NS_PER_S;

			due_ns = start_ns + took_ns +
				 MAX(to_next_second_ns, MIN(IDLE_RATIO * took_ns, 5 * NS_PER_S));
			keys_handle(top, 0);
		} else {
			keys_handle(top, follows ? (due_ns - start_ns) / NS_PER_MS + 1 : 1000);
		}
	}
	endwin();
	delscreen(screen);
	if (ending_signal) {
		signal(ending_signal, SIG_DFL);
		raise(ending_signal);
	}
	return progress_finish(connection, refusal);
}

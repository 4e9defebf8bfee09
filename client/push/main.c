/*
 * `profctl push`. The store is the only buffer: the cursor names the next window, which is asked
 * for once its last second is over, cut into requests, and sent in order. The cursor moves,
 * durably, after each request that is settled, so a crash repeats at most the one in flight.
 */
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <signal.h>
#include <string.h>

#include "client/connection.h"
#include "client/moment.h"
#include "client/options.h"
#include "client/push/http.h"
#include "client/push/position.h"
#include "common/interner.h"
#include "common/log.h"
#include "common/quantity.h"

/* Uncompressed. Pyroscope's rate limit never lets more than 2 MiB through at once. */
#define REQUEST_BYTES (768 * KIB)
#define MIN_REQUEST_BYTES (8 * KIB)
#define MAX_BACKOFF_S 30
#define STOP_GRACE_S 5	    /* for the request in flight */
#define REMINDER_S 600	    /* between two log lines on a lasting problem */
#define FINE_HISTORY_S 3600 /* older history goes in longer windows */
#define COARSE_WINDOW_S 60
#define MAX_AHEAD_S 86400 /* a cursor further ahead was set by a wrong clock */

struct push {
	const struct settings *settings;
	struct profile_request request;
	struct connection *connection;
	struct http *http;
	struct cursor_file file;
	struct position position;
	struct service_names names;
	size_t request_bytes;
	int64_t end_s;	  /* with --once */
	int64_t phase_ns; /* so that the hosts of a fleet do not all send at once */
	int64_t saved_ns, complained_ns, shrunk_ns;
	unsigned failures; /* in a row */
	char problem[48];  /* how the last of them began */
	bool save_failed, said_expired, said_ahead;
};

static sigset_t stop_signals;
static int64_t stopped_ns;

/* Returns false as soon as the program is to stop. */
static bool pause_for(int64_t span_ns)
{
	struct timespec span = timespec_from_ns(MAX(span_ns, 0));

	if (!stopped_ns && sigtimedwait(&stop_signals, NULL, &span) > 0)
		stopped_ns = clock_ns(CLOCK_MONOTONIC);
	return !stopped_ns;
}

static bool request_abandon(void)
{
	return !pause_for(0) && clock_ns(CLOCK_MONOTONIC) - stopped_ns > STOP_GRACE_S * NS_PER_S;
}

static bool query_goes_on(void *context, int64_t waited_ns)
{
	return pause_for(0);
}

static int64_t random_below(int64_t limit)
{
	return limit * (arc4random() / 4294967296.0);
}

static int64_t now_s(void)
{
	return clock_ns(CLOCK_REALTIME) / NS_PER_S;
}

static bool push_save(struct push *push)
{
	int result = cursor_file_save(&push->file, &push->position);

	if (result && !push->save_failed)
		log_error("cannot save the cursor %s: %s; a restart would send profiles again",
			  push->file.path, strerror(-result));
	push->save_failed = result;
	push->saved_ns = clock_ns(CLOCK_MONOTONIC);
	return !result;
}

/* Reports a failure and waits. Returns whether to try again. */
static bool push_back_off(struct push *push, const char *problem, int64_t retry_after_s)
{
	int64_t span_ns = MIN(1 << MIN(push->failures, 16), MAX_BACKOFF_S) * NS_PER_S;
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);

	if (stopped_ns)
		return false;
	if (!push->failures++ || now_ns - push->complained_ns > REMINDER_S * NS_PER_S ||
	    strncmp(problem, push->problem, sizeof(push->problem) - 1) != 0) {
		log_error("%s; the cursor stays at %s%s", problem,
			  moment_format(push->position.done_s).text,
			  push->settings->once ? "" : ", and push keeps trying");
		snprintf(push->problem, sizeof(push->problem), "%s", problem);
		push->complained_ns = now_ns;
	}
	return !push->settings->once &&
	       pause_for(MAX(span_ns / 2, retry_after_s * NS_PER_S) + random_below(span_ns / 2));
}

static void position_advance(struct position *position, int64_t done_s)
{
	position->done_s = done_s;
	position->window_until_s = position->ordinal = 0;
	position->after = (struct sample_key){ 0 };
}

static struct body batch_encode(const struct settings *settings, const struct batch *batch)
{
	AUTO_FREE struct labels *labels = xcalloc(batch->parts.count, sizeof(*labels));

	for (size_t i = 0; i < batch->parts.count; i++)
		labels[i] = settings_labels(settings, &batch->parts.items[i]);
	struct body body = settings->target->encode(batch, labels);

	for (size_t i = 0; i < batch->parts.count; i++)
		free(labels[i].all.items);
	return body;
}

static void push_count(struct push *push, const struct batch *batch, size_t bytes,
		       const struct outcome *outcome)
{
	struct position *position = &push->position;

	if (push->failures)
		log_info("sending again after %u failed attempts", push->failures);
	push->failures = 0;
	if (outcome->verdict == VERDICT_TAKEN) {
		if (*outcome->text)
			log_warning("the receiver warns: %s", outcome->text);
		position->sent_requests++;
		position->sent_samples += batch->count;
		position->sent_bytes += bytes;
		return;
	}
	position->rejected_requests++;
	position->rejected_samples += batch->count;
	log_error("skipped a request that was rejected, with %" PRIu64 " samples from %s (%" PRId64
		  " such requests so far): %s",
		  batch->count, moment_format(position->done_s).text, position->rejected_requests,
		  outcome->text);
}

/* Returns 0, -EAGAIN after a wait, or -ECANCELED. */
static int push_send(struct push *push, const struct profile *profile, int64_t until_s)
{
	CLEANUP(batcher_free) struct batcher *batcher = batcher_new(profile, &push->names);
	struct position *position = &push->position;

	/* The receiver's limit may have been raised. */
	if (clock_ns(CLOCK_MONOTONIC) - push->shrunk_ns > REMINDER_S * NS_PER_S)
		push->request_bytes = REQUEST_BYTES;
	while (batcher_has_more(batcher, position->after)) {
		CLEANUP(batch)
		struct batch batch = batcher_cut(batcher, position->after, position->ordinal,
						 push->request_bytes);
		struct body body = batch_encode(push->settings, &batch);
		struct outcome outcome = http_post(push->http, body);

		free(body.data);
		if (outcome.verdict == VERDICT_LATER) {
			AUTO_FREE char *problem =
				xasprintf("%s (at %s)", outcome.text, push->settings->shown_url);

			/* The same window again, in case the receiver has it after all. */
			position->window_until_s = until_s;
			return push_back_off(push, problem, outcome.retry_after_s) ? -EAGAIN
										   : -ECANCELED;
		}
		if (outcome.verdict == VERDICT_TOO_LARGE && batch.keys > 1 &&
		    batch.bytes > MIN_REQUEST_BYTES) {
			push->request_bytes = MIN(push->request_bytes, batch.bytes) / 2;
			push->shrunk_ns = clock_ns(CLOCK_MONOTONIC);
		} else {
			push_count(push, &batch, body.bytes, &outcome);
			position->window_until_s = until_s;
			position->after = batch.last;
			position->ordinal++;
			if (!batcher_has_more(batcher, batch.last)) {
				position_advance(position, until_s);
				push_save(push);
				return 0;
			}
			push_save(push);
		}
		if (!pause_for(0))
			return -ECANCELED;
	}
	position_advance(position, until_s);
	return 0;
}

/*
 * Old history is kept as sums, each of which belongs to the window that holds its first second. So
 * windows that adjoin never share a sample, but the rest of a sum that began before an outage is
 * lost.
 */
static void push_note_gap(struct push *push, const struct coverage *coverage)
{
	struct position *position = &push->position;
	int64_t gap_s = coverage->since_s - MAX(position->done_s, position->covered_s);

	if (gap_s > 0 && coverage->resolution_s > 1 && position->sent_requests) {
		log_warning("skipping %s of history before %s, which profd has merged with what "
			    "was already sent",
			    span_format(gap_s * NS_PER_S).text,
			    moment_format(coverage->since_s).text);
		position->expired_s += gap_s;
	}
	position->covered_s = MAX(position->covered_s, coverage->until_s);
}

/* Returns 0, -EAGAIN after a wait, or -ECANCELED. */
static int push_window(struct push *push, int64_t until_s)
{
	CLEANUP(profile_free) struct profile *profile = NULL;
	struct position *position = &push->position;

	push->request.selection.since_s = position->done_s;
	push->request.selection.until_s = until_s;
	int result = connection_profile(push->connection, &push->request, &profile);

	if (result == -EINVAL || result == -EACCES || result == -ENAMETOOLONG) {
		log_error("%s", push->connection->error);
		return -ECANCELED;
	}
	if (result)
		return push_back_off(push, push->connection->error, 0) ? -EAGAIN : -ECANCELED;
	struct coverage *coverage = &profile->coverage;

	push_note_gap(push, coverage);
	if (!profile->samples.count) {
		position_advance(position, MAX(until_s, MIN(coverage->history_since_s, now_s())));
		return 0;
	}
	coverage->since_s = position->done_s;
	coverage->until_s = MAX(coverage->until_s, until_s);
	return push_send(push, profile, until_s);
}

static void push_expire(struct push *push)
{
	const struct settings *settings = push->settings;
	struct position *position = &push->position;
	int64_t oldest_s = now_s() - settings->max_age_s;

	if (!settings->max_age_s || position->done_s >= oldest_s)
		return;
	oldest_s = MAX(oldest_s, position->window_until_s);
	/* Through a long outage this happens at every attempt. */
	if (!push->said_expired)
		log_warning("skipping %s of history that is older than --max-age (%s)",
			    span_format((oldest_s - position->done_s) * NS_PER_S).text,
			    span_format(settings->max_age_s * NS_PER_S).text);
	push->said_expired = true;
	position->expired_s += oldest_s - position->done_s;
	position_advance(position, oldest_s);
}

static int64_t window_end(const struct push *push)
{
	int64_t done_s = push->position.done_s, step_s = push->settings->interval_s;

	if (push->position.window_until_s)
		return push->position.window_until_s;
	if (now_s() - done_s > FINE_HISTORY_S)
		step_s = MAX(step_s, COARSE_WINDOW_S);
	return MIN(done_s - done_s % step_s + step_s, push->end_s);
}

static void push_check_clock(struct push *push)
{
	int64_t ahead_s = push->position.done_s - now_s();

	if (ahead_s > MAX_AHEAD_S) {
		log_warning("the cursor is at %s, far in the future; moving it to now",
			    moment_format(push->position.done_s).text);
		position_advance(&push->position, now_s());
	} else if (ahead_s > 1 && !push->said_ahead) {
		log_warning("the clock has gone back; nothing is sent before %s",
			    moment_format(push->position.done_s).text);
	}
	push->said_ahead = ahead_s > 1;
}

/* Returns whether it got to the end, or was told to stop where there is none. */
static bool push_follow(struct push *push)
{
	while (pause_for(0)) {
		push_check_clock(push);
		push_expire(push);
		int64_t until_s = window_end(push);
		int64_t early_ns = until_s * NS_PER_S + push->phase_ns - clock_ns(CLOCK_REALTIME);

		if (push->position.done_s >= push->end_s || until_s > push->end_s)
			return true;
		if (early_ns > 0) {
			push->said_expired = false;
			pause_for(MIN(early_ns, push->settings->interval_s * NS_PER_S));
			continue;
		}
		if (push_window(push, until_s) == -ECANCELED && !stopped_ns)
			return false;
		/* Empty windows are not worth a write each. */
		if (clock_ns(CLOCK_MONOTONIC) - push->saved_ns > REMINDER_S * NS_PER_S)
			push_save(push);
	}
	return !push->settings->once;
}

static bool push_run(struct push *push)
{
	const struct settings *settings = push->settings;
	const struct position *now = &push->position, before = *now;

	if (!settings->once)
		log_info("pushing to %s from %s; the cursor is %s", settings->shown_url,
			 moment_format(now->done_s).text, push->file.path);
	bool done = push_follow(push);

	done &= push_save(push);
	if (done || now->sent_requests > before.sent_requests)
		log_info("sent %" PRId64 " samples in %" PRId64 " requests (%s), up to %s",
			 now->sent_samples - before.sent_samples,
			 now->sent_requests - before.sent_requests,
			 size_format(now->sent_bytes - before.sent_bytes).text,
			 moment_format(now->done_s).text);
	return done && !(settings->once && now->rejected_requests > before.rejected_requests);
}

static int push_main(struct options *options, const struct settings *settings)
{
	CLEANUP(connection_free) struct connection *connection = connection_new(options->socket);
	struct push push = {
		.settings = settings,
		.request = { options->selection, GROUP_COMM, options->inlined, options->lines },
		.connection = connection,
		.http = http_new(settings, request_abandon),
		.file.lock = -1,
		.position.done_s = settings->start_s,
		.request_bytes = REQUEST_BYTES,
		/* The current second holds samples that were taken before the command was typed. */
		.end_s = settings->once ? now_s() + 1 : WIRE_LAST_S,
		.phase_ns =
			10 * NS_PER_MS +
			(settings->once ? 0 : random_below(settings->interval_s * NS_PER_S / 2)),
	};

	connection->waiting = query_goes_on;
	bool done = push.http && cursor_file_open(&push.file, settings->cursor, &push.position) &&
		    push_save(&push) && push_run(&push);

	cursor_file_close(&push.file);
	http_free(push.http);
	interner_free(push.names.seen);
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	extern const struct command command_push;
	CLEANUP(settings) struct settings settings = { 0 };
	struct options options = { .command = &command_push };

	program_invocation_short_name = "profctl";
	setlocale(LC_CTYPE, "");
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stop_signals);
	sigaddset(&stop_signals, SIGINT);
	sigaddset(&stop_signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);
	curl_global_init(CURL_GLOBAL_DEFAULT);

	int status = options_parse(&options, argv + !!argc) ?: settings_read(&settings, &options);

	if (!status)
		status = push_main(&options, &settings);
	curl_global_cleanup();
	options_deinit(&options);
	return status;
}

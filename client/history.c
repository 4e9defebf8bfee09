#include "client/history.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/calltree.h"
#include "client/text.h"
#include "common/interner.h"

void history_cleanup(struct history *history)
{
	free(history->steps.items);
	json_object_put(history->reply);
	*history = (struct history){ 0 };
}

static uint64_t json_unsigned(json_object *object, const char *key)
{
	return MAX(json_int(object, key), 0);
}

void history_parse(json_object *reply, const struct coverage *coverage, struct history *history)
{
	json_object *steps = json_get(reply, "steps");

	history_cleanup(history);
	history->reply = json_object_get(reply);
	history->step_s = CLAMP(json_int(reply, "step_s"), 1, INT32_MAX);
	history->coverage = *coverage;

	double end_s = coverage->since_s + coverage_seconds(coverage);

	for (size_t i = 0; i < json_length(steps); i++) {
		json_object *row = json_at(steps, i);
		int64_t start_s = MIN(json_int(row, "start_s"), coverage->until_s);
		struct step step = {
			.since_s = MAX(start_s, coverage->since_s),
			.until_s = MIN(start_s + history->step_s, coverage->until_s),
			.amount = { json_unsigned(row, "count"), json_unsigned(row, "weight") },
			.lost = json_unsigned(row, "lost"),
			.consumers = json_get(row, "consumers"),
		};

		if (step.since_s >= step.until_s)
			continue;
		step.rate = step.amount.weight / MAX(MIN(step.until_s, end_s) - step.since_s, 1);
		step.peak_rate = MAX(json_unsigned(row, "peak_weight"), step.rate);
		step.peak_s = CLAMP(json_int(row, "peak_s"), step.since_s, step.until_s - 1);
		amount_add(&history->total, step.amount);
		ARRAY_PUSH(history->steps, step);
	}
}

int history_fetch(struct connection *connection, const struct timeline_request *request,
		  struct history *history)
{
	CLEANUP(json_object_put) json_object *reply = NULL;
	struct coverage coverage;
	int error = connection_timeline(connection, request, &reply);

	error = error ?: coverage_read(connection, reply, &coverage);
	if (!error)
		history_parse(reply, &coverage, history);
	return error;
}

int profile_fetch(struct connection *connection, const struct profile_request *request,
		  struct profile **profile)
{
	struct profile_request wider = *request;
	struct selection *window = &wider.selection;
	int error = connection_profile(connection, request, profile);

	if (error)
		return error;

	const struct coverage *covered = &(*profile)->coverage;
	int64_t bucket_s = MAX(covered->resolution_s, 1);

	/* A bucket belongs to the window that holds its first second. */
	if (window->since_s % bucket_s == 0 || window->since_s <= covered->history_since_s ||
	    covered->since_s < window->since_s ||
	    (window->until_s - window->since_s) / 10 > bucket_s)
		return 0;
	window->since_s -= window->since_s % bucket_s;
	profile_free(TAKE(*profile));
	return connection_profile(connection, &wider, profile);
}

int64_t history_step_s(int64_t span_s, int steps)
{
	static const int round_s[] = { 1,   2,	 5,   10,   15,	  30,	60,    120,   180,
				       300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200 };
	int64_t least_s = howmany(span_s, steps);

	for (size_t i = 0; i < ARRAY_SIZE(round_s); i++)
		if (round_s[i] >= least_s)
			return round_s[i];
	return roundup(least_s, 86400);
}

char *consumer_name(json_object *consumer, enum timeline_key key)
{
	const char *name = json_text(consumer, "name");
	int64_t pid = json_int(consumer, "pid"), tid = json_int(consumer, "tid");

	if (key == TIMELINE_CONTAINER)
		return container_name(name);
	if (!*name)
		name = key == TIMELINE_UNIT ? "[no unit]" : "[unknown]";
	if (key == TIMELINE_THREAD && tid > 0)
		return xasprintf("%s (%" PRId64 "/%" PRId64 ")", name, pid, tid);
	if (key == TIMELINE_PROCESS || key == TIMELINE_THREAD)
		return xasprintf("%s (%" PRId64 ")", name, pid);
	return xstrdup(name);
}

static int double_compare(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

struct usual {
	double rate, scatter; /* the median, and the median distance from it */
};

static double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), double_compare);
	return values[(count - 1) / 2];
}

/*
 * Idle steps at either end do not count, where there are few of them: they are the time before a
 * service started, or the second that has only just begun.
 */
static struct usual usual_find(const struct history *history, bool of_peaks)
{
	const struct step *first = history->steps.items, *last = first + history->steps.count - 1;
	AUTO_FREE double *rates = xcalloc(history->steps.count, sizeof(*rates));
	size_t count = 0;

	while (first < last && !first->amount.weight)
		first++;
	while (first < last && !last->amount.weight)
		last--;
	if ((size_t)(last - first) < history->steps.count / 2) {
		first = history->steps.items;
		last = first + history->steps.count - 1;
	}
	for (const struct step *step = first; step <= last; step++)
		rates[count++] = of_peaks ? step->peak_rate : step->rate;

	double middle = median(rates, count);

	for (size_t i = 0; i < count; i++)
		rates[i] = fabs(rates[i] - middle);
	return (struct usual){ middle, median(rates, count) };
}

static int spike_compare(const void *a, const void *b)
{
	return COMPARE(((const struct spike *)b)->peak_rate, ((const struct spike *)a)->peak_rate);
}

size_t spikes_find(const struct history *history, struct spike *spikes)
{
	if (!history->total.count || !history->steps.count)
		return 0;

	struct usual peaks = usual_find(history, true);
	double usual = usual_find(history, false).rate;
	double sample = (double)history->total.weight / history->total.count;
	double least = history->coverage.unit == UNIT_CPU ? NS_PER_S / 10 : 4 * sample;
	/* Twice the usual peak stands out, however restless the rest is. */
	double noise = CLAMP(7 * peaks.scatter, peaks.rate / 8, peaks.rate);
	double threshold = peaks.rate + MAX(noise, least);
	ARRAY(struct spike) found = { 0 };
	struct spike *run = NULL;

	ARRAY_FOREACH (step, history->steps) {
		if (step->peak_rate <= threshold) {
			run = NULL;
			continue;
		}
		if (!run) {
			ARRAY_PUSH(found, (struct spike){ step->since_s, .usual_rate = usual });
			run = &found.items[found.count - 1];
		}
		run->until_s = step->until_s;
		if (step->peak_rate > run->peak_rate) {
			run->rate = run->peak_rate = step->peak_rate;
			run->peak_s = step->peak_s;
		}
	}
	ARRAY_SORT(found, spike_compare);

	size_t count = MIN(found.count, SPIKES_MAX);

	for (size_t i = 0; i < count; i++)
		spikes[i] = found.items[i];
	free(found.items);
	return count;
}

/* A steady hog is the top consumer of every spike, and the cause of none. */
static void riser_find(struct spike *spike, const struct history *fine, size_t first, size_t last,
		       enum timeline_key key)
{
	CLEANUP(interner_free) struct interner *names = interner_new();
	ARRAY(double) rises = { 0 };
	double inside = last - first + 1, outside = fine->steps.count - inside, best = -INFINITY;

	for (size_t i = 0; i < fine->steps.count; i++) {
		json_object *consumers = fine->steps.items[i].consumers;

		for (size_t j = 0; j < json_length(consumers); j++) {
			AUTO_FREE char *name = consumer_name(json_at(consumers, j), key);
			uint32_t index = interner_add_string(names, name);

			while (index >= rises.count)
				ARRAY_PUSH(rises, 0);
			rises.items[index] += json_int(json_at(consumers, j), "weight") /
					      (i >= first && i <= last ? inside : -outside);
		}
	}
	for (size_t i = 0; i < rises.count; i++) {
		if (rises.items[i] > best)
			snprintf(spike->consumer, sizeof(spike->consumer), "%s",
				 (const char *)interner_get(names, i, NULL));
		best = MAX(best, rises.items[i]);
	}
	free(rises.items);
}

void spike_refine(struct spike *spike, const struct history *fine, enum timeline_key key)
{
	const struct step *steps = fine->steps.items;
	size_t first = 0;

	if (!fine->steps.count)
		return;
	while (first + 1 < fine->steps.count && steps[first].until_s <= spike->peak_s)
		first++;

	double threshold = spike->usual_rate + (steps[first].rate - spike->usual_rate) / 3;
	size_t last = first;
	double weight = 0;

	while (first && steps[first - 1].rate > threshold)
		first--;
	while (last + 1 < fine->steps.count && steps[last + 1].rate > threshold)
		last++;
	for (size_t i = first; i <= last; i++)
		weight += steps[i].amount.weight;
	spike->since_s = steps[first].since_s;
	spike->until_s = steps[last].until_s;
	spike->rate = weight / MAX(spike->until_s - spike->since_s, 1);
	riser_find(spike, fine, first, last, key);
}

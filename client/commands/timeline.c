#include <math.h>
#include <string.h>

#include "client/formats/formats.h"
#include "client/moment.h"
#include "client/options.h"
#include "client/progress.h"
#include "client/spikes.h"
#include "client/table.h"
#include "client/text.h"
#include "common/log.h"

#define DEFAULT_SPAN_S 3600
#define CONSUMERS 3
#define BAR_COLUMNS 20
#define FINE_STEPS 600
#define FINEST_STEPS 3900 /* the default window, second by second */

struct timeline {
	struct options *options;
	struct history history;
	struct spike spikes[SPIKES_MAX];
	size_t spike_count;
};

/* The steps are chosen for the history there is, which may be far less than was asked for. */
static int steps_fetch(struct connection *connection, struct timeline_request *request, int rows,
		       struct history *history)
{
	const struct coverage *coverage = &history->coverage;
	bool automatic = !request->step_s;

	if (automatic)
		request->step_s = history_step_s(
			request->selection.until_s - request->selection.since_s, rows);

	int error = history_fetch(connection, request, history);

	if (error || !automatic || !history->total.count)
		return error;

	int64_t step_s = history_step_s(coverage->until_s - coverage->since_s, rows);

	if (step_s >= request->step_s)
		return 0;
	request->step_s = step_s;
	if (request->selection.since_s < coverage->history_since_s)
		request->selection.since_s = coverage->since_s - coverage->since_s % step_s;
	request->selection.until_s = coverage->until_s;
	return history_fetch(connection, request, history);
}

static int spikes_fetch(struct connection *connection, struct timeline_request request,
			struct timeline *timeline)
{
	const struct history *history = &timeline->history;
	int64_t margin_s = MAX(history->step_s, 5);
	size_t count = spikes_find(history, timeline->spikes);

	request.consumers = 2 * CONSUMERS;
	if (!count && history->total.count) {
		CLEANUP(history) struct history fine = { 0 };

		request.step_s = history_step_s(
			history->coverage.until_s - history->coverage.since_s, FINEST_STEPS);

		int error = history_fetch(connection, &request, &fine);

		timeline->spike_count =
			spike_find_alone(&fine, request.key, request.consumers, timeline->spikes);
		return error;
	}
	for (size_t i = 0; i < count; i++) {
		struct spike spike = timeline->spikes[i];
		struct selection *around = &request.selection;
		CLEANUP(history) struct history fine = { 0 };
		bool known = false;

		around->since_s = MAX(spike.since_s - margin_s, history->coverage.since_s);
		around->until_s = MIN(spike.until_s + margin_s, history->coverage.until_s);
		request.step_s = history_step_s(around->until_s - around->since_s, FINE_STEPS);

		int error = history_fetch(connection, &request, &fine);

		if (error)
			return error;
		spike_refine(&spike, &fine, request.key);
		for (size_t j = 0; j < timeline->spike_count; j++)
			known |= spike.since_s < timeline->spikes[j].until_s &&
				 timeline->spikes[j].since_s < spike.until_s;
		if (!known)
			timeline->spikes[timeline->spike_count++] = spike;
	}
	return 0;
}

/* Solid up to the step's average, and shaded up to its busiest second. */
static void bar_draw(char *bar, const struct step *step, double full)
{
	long solid = lround(BAR_COLUMNS * step->rate / full);
	long shaded = lround(BAR_COLUMNS * step->peak_rate / full);

	*bar = '\0';
	for (long i = 0; i < MIN(MAX(shaded, !!step->amount.weight), BAR_COLUMNS); i++)
		bar = stpcpy(bar, i < solid ? GLYPH("█", "#") : GLYPH("░", "-"));
}

static char *consumers_describe(const struct step *step, const struct timeline *timeline)
{
	char *text = xstrdup("");

	if (step->lost)
		free(TAKE_OR(text, xasprintf("(%s lost)", count_format(step->lost).text)));
	for (size_t i = 0; i < json_length(step->consumers) && step->amount.weight; i++) {
		json_object *consumer = json_at(step->consumers, i);
		AUTO_FREE char *name = consumer_name(consumer, timeline->options->group_by);
		double rate = step->rate * json_int(consumer, "weight") / step->amount.weight;

		free(TAKE_OR(
			text,
			xasprintf(
				"%s%s%s %s", text, *text ? ", " : "", name,
				measure_rate(timeline->history.coverage.unit, rate, false).text)));
	}
	return text;
}

static void steps_write(const struct timeline *timeline, const struct output *output)
{
	const struct history *history = &timeline->history;
	enum profile_unit unit = history->coverage.unit;
	AUTO_FREE char *rate = xasprintf(">%s", measure_rate_heading(unit));
	struct table table = { { "FROM", rate, ">PEAK", "", "TOP CONSUMERS" } };
	/* All rows in one spelling, with dates if the first needs one. */
	int64_t now_s = timeline->options->now_s;
	bool dated = strchr(moment_format_word(history->coverage.since_s, now_s).text, 'T');
	double full = 1;

	ARRAY_FOREACH (step, history->steps)
		full = MAX(full, step->peak_rate);
	ARRAY_FOREACH (step, history->steps) {
		AUTO_FREE char *consumers = consumers_describe(step, timeline);
		char bar[BAR_COLUMNS * 3 + 1];
		bool spiked = false;

		for (size_t i = 0; i < timeline->spike_count; i++)
			spiked |= timeline->spikes[i].since_s < step->until_s &&
				  step->since_s < timeline->spikes[i].until_s;
		bar_draw(bar, step, full);
		table_add(&table, spiked ? STYLE_RED : NULL,
			  moment_format_word(step->since_s, dated ? 0 : now_s).text,
			  measure_rate(unit, step->rate, false).text,
			  history->step_s > 1 ? measure_rate(unit, step->peak_rate, false).text
					      : "",
			  bar, consumers);
	}
	table_finish(&table, output);
}

/* One line however long, so that it pastes. */
static void diff_suggest(const struct options *options, const struct spike *spike,
			 const struct output *output)
{
	static const char *const repeated[] = { "event", "group-by" };
	AUTO_FREE char *selectors = selection_describe(&options->selection);
	AUTO_FREE char *line = NULL;
	size_t bytes;
	FILE *out = open_memstream(&line, &bytes);

	fprintf(out, "profctl diff --since %s --until %s",
		moment_format_word(spike->since_s, options->now_s).text,
		moment_format_word(spike->until_s, options->now_s).text);
	/* A few seconds hold too few samples to show what is normal. */
	if (spike->until_s - spike->since_s < 60)
		fputs(" --base 1m", out);
	fprintf(out, " --base-until %s",
		moment_format_word(spike->since_s - spike->edge_s, options->now_s).text);
	if (*selectors)
		fprintf(out, " %s", selectors);
	for (size_t i = 0; i < ARRAY_SIZE(repeated); i++)
		option_describe(out, repeated[i], options_value(options, repeated[i]));
	option_describe(out, "socket", options->socket);
	fclose(out);
	output_hanging(&(struct output){ output->file }, NULL, 2, "", line);
}

static void spikes_write(const struct timeline *timeline, const struct output *output)
{
	enum profile_unit unit = timeline->history.coverage.unit;

	fputc('\n', output->file);
	if (!timeline->spike_count)
		output_line(output, NULL, "No spike stands out.");
	for (size_t i = 0; i < timeline->spike_count; i++) {
		const struct spike *spike = &timeline->spikes[i];

		output_line(output, STYLE_BOLD, "Spike of %s: %s %s against the usual %s, %s %s",
			    seconds_format(spike->until_s - spike->since_s).text,
			    measure_rate_heading(unit), measure_rate(unit, spike->rate, false).text,
			    measure_rate(unit, spike->usual_rate, false).text,
			    spike->alone ? "counting only" : "led by", spike->consumer);
		diff_suggest(timeline->options, spike, output);
	}
}

static void timeline_report(const struct timeline *timeline, const struct output *output)
{
	const struct history *history = &timeline->history;
	AUTO_FREE char *selectors = selection_describe(&timeline->options->selection);
	AUTO_FREE char *window = window_describe(NULL, &history->coverage, selectors);
	AUTO_FREE char *caveat = coverage_caveat(&history->coverage);

	output_line(output, STYLE_BOLD, "%s", window);
	output_line(output, NULL, "Steps of %s, in %s%s.", seconds_format(history->step_s).text,
		    measure_rate_legend(history->coverage.unit),
		    history->step_s > 1 ? "; PEAK is a step's busiest second" : "");
	if (caveat)
		output_line(output, STYLE_YELLOW, "%s", caveat);
	steps_write(timeline, output);
	spikes_write(timeline, output);
}

static void timeline_json(const struct timeline *timeline, const struct output *output)
{
	const struct history *history = &timeline->history;
	CLEANUP(json_object_put) json_object *object = json_document_new(&history->coverage);
	json_object *spikes = json_object_new_array();

	json_set_int(json_section(object, "total"), "count", history->total.count);
	json_set_int(json_section(object, "total"), "weight", history->total.weight);
	json_set_int(object, "step_s", history->step_s);
	json_object_object_add(object, "steps", json_object_get(json_get(history->reply, "steps")));
	for (size_t i = 0; i < timeline->spike_count; i++) {
		const struct spike *spike = &timeline->spikes[i];
		json_object *row = json_object_new_object();

		json_set_int(row, "since_s", spike->since_s);
		json_set_int(row, "until_s", spike->until_s);
		json_set_int(row, "weight_per_s", llround(spike->rate));
		json_set_int(row, "usual_weight_per_s", llround(spike->usual_rate));
		json_set_string(row, "consumer", spike->consumer);
		json_set_bool(row, "alone", spike->alone);
		json_object_array_add(spikes, row);
	}
	json_object_object_add(object, "spikes", spikes);
	json_write(output->file, object, true);
}

static int timeline_write(const struct timeline *timeline)
{
	const struct options *options = timeline->options;
	struct output output;

	if (output_open(&output, options->output) < 0)
		return EXIT_FAILURE;
	if (options->format == FORMAT_JSON)
		timeline_json(timeline, &output);
	else if (timeline->history.total.count)
		timeline_report(timeline, &output);
	if (!timeline->history.total.count)
		empty_note(&timeline->history.coverage, &options->selection);
	return output_commit(&output) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int timeline_run(struct options *options)
{
	int64_t step_ns = 0;

	if (options_window(options, "", DEFAULT_SPAN_S, &options->selection) ||
	    options_span(options, "step", &step_ns))
		return EXIT_USAGE;
	if (step_ns % NS_PER_S)
		return usage_error(options, "--step takes whole seconds, such as 1s or 5m");

	/* Steps start with the window, and round times are easier to read. */
	if (!options_value(options, "since"))
		options->selection.since_s -= options->selection.since_s % 300;

	struct timeline_request request = { options->selection, step_ns / NS_PER_S,
					    options->group_by, CONSUMERS };
	struct timeline timeline = { options };
	CLEANUP(connection_free)
	struct connection *connection = progress_connection_new(options->socket);
	int rows = options->limit ?: CLAMP((terminal_rows(options->output) ?: 40) - 9, 15, 61);
	int error = steps_fetch(connection, &request, rows, &timeline.history);

	error = error ?: spikes_fetch(connection, request, &timeline);

	int status = progress_finish(connection, error) ?: timeline_write(&timeline);

	history_cleanup(&timeline.history);
	return status;
}

const struct command command_timeline = {
	.name = "timeline",
	.summary = "CPU over time with the top consumers, to find when it was busy",
	.description =
		"Shows a window step by step, the last hour unless told. A bar is solid up to the\n"
		"step's average and shaded up to its busiest second, so a short spike shows at\n"
		"any scale. Spikes are then listed to the second, each with the command that\n"
		"explains it. Every time printed pastes into --since and --until.\n",
	.examples = "  profctl timeline\n"
		    "  profctl timeline --since 14:00 --until 14:10 --step 10s\n"
		    "  profctl timeline --since yesterday --group-by unit\n"
		    "  profctl timeline --since 6h --grep 'gc|collect'\n",
	.shared = OPTIONS_SELECTION | OPTIONS_GROUP | OPTIONS_OUTPUT,
	.formats = FORMAT_BIT(REPORT) | FORMAT_BIT(JSON),
	.options =
		(const struct command_option[]){
			{ "step", "SPAN", "length of a step (what fills a screen)" },
			{ 0 },
		},
	.run = timeline_run,
};

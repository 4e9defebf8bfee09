#include <string.h>

#include "client/formats/formats.h"
#include "client/history.h"
#include "client/moment.h"
#include "client/options.h"
#include "client/progress.h"
#include "common/log.h"

struct comparison {
	struct profile_request requests[SIDES];
	struct profile *profiles[SIDES];
	bool other_tasks, other_window;
	int64_t base_s; /* 0 for the length of the window */
};

static bool base_tasks_given(const struct options *options)
{
	static const char *const others[] = { "base-since", "base-until", "base-grep" };

	ARRAY_FOREACH (given, options->given) {
		bool selects_tasks = !strncmp(given->name, "base-", 5);

		for (size_t i = 0; i < ARRAY_SIZE(others); i++)
			selects_tasks &= strcmp(given->name, others[i]) != 0;
		if (selects_tasks)
			return true;
	}
	return false;
}

static int base_parse(struct options *options, struct comparison *comparison)
{
	const struct selection *main = &options->selection;
	struct selection *base = &comparison->requests[SIDE_BASE].selection;
	int64_t span_s = MIN(main->until_s, options->now_s + 1) - main->since_s;
	bool has_since = options_value(options, "base-since");
	bool has_until = options_value(options, "base-until");
	int64_t base_ns = 0;

	/* "--comm new --base-pid 7" cannot mean a process 7 that is called "new". */
	if (base_tasks_given(options))
		*base = (struct selection){ main->since_s, main->until_s, main->event,
					    .grep = main->grep };
	comparison->other_tasks = base_tasks_given(options) || options_value(options, "base-grep");
	comparison->other_window = has_since || has_until;
	if (options_span(options, "base", &base_ns))
		return EXIT_USAGE;
	if (base_ns && has_since && has_until)
		return usage_error(options,
				   "give at most two of --base, --base-since and --base-until");
	if (base_ns)
		span_s = comparison->base_s = (base_ns - 1) / NS_PER_S + 1;
	if (comparison->other_window) {
		base->until_s = options->now_s + 1;
		if (options_window(options, "base-", span_s, base))
			return EXIT_USAGE;
		if (!has_until)
			base->until_s =
				MIN(base->since_s + span_s,
				    base->since_s < main->since_s ? main->since_s : INT64_MAX);
	}
	return options_selectors(options, "base-", base);
}

static int side_fetch(struct connection *connection, struct comparison *comparison, enum side side)
{
	if (comparison->profiles[side])
		profile_free(TAKE(comparison->profiles[side]));
	return profile_fetch(connection, &comparison->requests[side], &comparison->profiles[side]);
}

static int sides_fetch(struct connection *connection, const struct options *options,
		       struct comparison *comparison)
{
	struct selection *main = &comparison->requests[SIDE_MAIN].selection;
	struct selection *base = &comparison->requests[SIDE_BASE].selection;
	int error = side_fetch(connection, comparison, SIDE_MAIN);

	if (error || (comparison->other_tasks && !comparison->base_s) || comparison->other_window)
		return error ?: side_fetch(connection, comparison, SIDE_BASE);

	struct coverage covered = comparison->profiles[SIDE_MAIN]->coverage;
	int64_t span_s = covered.until_s - covered.since_s;

	/* A young daemon has nothing before the last 5 minutes, so its history is halved. */
	if (!options_value(options, "since") && span_s > 1 &&
	    covered.since_s <= covered.history_since_s) {
		main->since_s = covered.since_s + span_s / 2;
		error = side_fetch(connection, comparison, SIDE_MAIN);
		if (error)
			return error;
		covered = comparison->profiles[SIDE_MAIN]->coverage;
	}
	if (covered.until_s <= covered.since_s) {
		covered.since_s = main->since_s;
		covered.until_s = main->until_s;
	}
	span_s = comparison->base_s ?: covered.until_s - covered.since_s;
	base->until_s = MAX(covered.since_s, 1);
	base->since_s = MAX(covered.since_s - span_s, 0);
	return side_fetch(connection, comparison, SIDE_BASE);
}

static int comparison_present(const struct options *options, const struct comparison *comparison)
{
	static void (*const writers[])(const struct document *, const struct output *) = {
		[FORMAT_REPORT] = comparison_write,
		[FORMAT_FOLDED] = folded_write,
		[FORMAT_HTML] = html_write,
		[FORMAT_JSON] = json_profile_write,
	};
	struct profile *const *profiles = comparison->profiles;
	bool merged = comparison->other_tasks && !options_value(options, "group-by");
	struct calltree_options shape = { options->group_by,
					  .thread_names = options->format == FORMAT_FOLDED,
					  .only_group = merged ? "[selected]" : NULL };
	CLEANUP(calltree_free)
	struct calltree *tree = calltree_new(&shape, profiles[SIDE_MAIN], profiles[SIDE_BASE]);
	AUTO_FREE char *main = selection_describe(&comparison->requests[SIDE_MAIN].selection);
	AUTO_FREE char *base = selection_describe(&comparison->requests[SIDE_BASE].selection);
	struct document document = { tree, NULL, { main, base }, options->limit };
	struct output output;

	if (output_open(&output, options->output) < 0)
		return EXIT_FAILURE;
	writers[options->format](&document, &output);
	if (output_commit(&output) < 0)
		return EXIT_FAILURE;
	for (int side = 0; side < SIDES; side++) {
		const struct coverage *coverage = &profiles[side]->coverage;
		const char *label = side == SIDE_BASE ? "base: " : "";
		AUTO_FREE char *why_empty = coverage_why_empty(coverage, document.selectors[side]);
		AUTO_FREE char *caveat = coverage_caveat(coverage);

		if (!profiles[side]->samples.count)
			log_info("%s%s", label, why_empty);
		if (caveat && options->format != FORMAT_REPORT)
			log_warning("%s%s", label, caveat);
	}
	return EXIT_SUCCESS;
}

static int diff_run(struct options *options)
{
	struct profile_request request = { options->selection, calltree_grouping(options->group_by),
					   options->inlined, options->lines };
	struct comparison comparison = { { request, request } };

	if (base_parse(options, &comparison))
		return EXIT_USAGE;

	CLEANUP(connection_free)
	struct connection *connection = progress_connection_new(options->socket);
	int status = progress_finish(connection, sides_fetch(connection, options, &comparison));

	status = status ?: comparison_present(options, &comparison);
	for (int side = 0; side < SIDES; side++)
		profile_free_cleanup(&comparison.profiles[side]);
	return status;
}

const struct command command_diff = {
	.name = "diff",
	.summary = "what grew and shrank between two windows or two selections",
	.description =
		"Compares a window, the last 5 minutes unless told, with a base: the window of\n"
		"the same length just before it. With --base-pid and the like, the base is other\n"
		"tasks in the same window. Figures are per second, so the lengths may differ, and\n"
		"functions are matched by name, so the binaries may.\n",
	.examples = "  profctl diff --since 14:05 --until 14:06\n"
		    "  profctl diff --unit api --since 10m --base-since 'yesterday 14:00'\n"
		    "  profctl diff --container 3f4e8a1c --base-container 9b2d77e0\n"
		    "  profctl diff --since 14:05 --until 14:06 -o diff.html\n",
	.shared = OPTIONS_SELECTION | OPTIONS_PROFILE,
	.formats = FORMAT_BIT(REPORT) | FORMAT_BIT(FOLDED) | FORMAT_BIT(HTML) | FORMAT_BIT(JSON),
	.options =
		(const struct command_option[]){
			{ "base", "SPAN", "length of the base; the window's unless told" },
			{ "base-since", "TIME", "start of the base" },
			{ "base-until", "TIME", "end of the base" },
			{ "base-pid", "PID", "the base is these processes" },
			{ "base-tid", "TID", "the base is these threads" },
			{ "base-comm", "NAME", "the base is processes or threads of this name" },
			{ "base-user", "USER", "the base is this user" },
			{ "base-unit", "UNIT", "the base is this systemd unit" },
			{ "base-container", "ID", "the base is this container" },
			{ "base-cgroup", "PATH", "the base is this cgroup and those below it" },
			{ "base-grep", "REGEX", "the base is stacks that match this" },
			{ 0 },
		},
	.run = diff_run,
};

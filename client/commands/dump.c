#include "client/formats/formats.h"
#include "client/history.h"
#include "client/options.h"
#include "client/progress.h"
#include "common/log.h"

int dump_run(struct options *options)
{
	static void (*const writers[])(const struct document *, const struct output *) = {
		[FORMAT_REPORT] = report_write,		[FORMAT_FOLDED] = folded_write,
		[FORMAT_PPROF] = pprof_write,		[FORMAT_HTML] = html_write,
		[FORMAT_SPEEDSCOPE] = speedscope_write, [FORMAT_JSON] = json_profile_write,
	};
	enum format format = options->format;
	bool has_tasks = format == FORMAT_PPROF || format == FORMAT_JSON;
	struct profile_request request = {
		.selection = options->selection,
		.grouping = has_tasks ? GROUP_THREAD : calltree_grouping(options->group_by),
		.inlined = options->inlined,
		.lines = options->lines,
	};
	CLEANUP(connection_free)
	struct connection *connection = progress_connection_new(options->socket);
	CLEANUP(profile_free) struct profile *profile = NULL;
	int status = progress_finish(connection, profile_fetch(connection, &request, &profile));

	if (status)
		return status;

	struct calltree_options shape = {
		.group_by = options->group_by,
		.thread_names = format == FORMAT_FOLDED,
		.by_binary = format != FORMAT_FOLDED,
	};
	CLEANUP(calltree_free) struct calltree *tree = calltree_new(&shape, profile, NULL);
	AUTO_FREE char *selectors = selection_describe(&options->selection);
	struct document document = { tree, profile, { selectors }, options->limit };
	struct output output;

	if (output_open(&output, options->output) < 0)
		return EXIT_FAILURE;
	writers[format](&document, &output);
	if (output_commit(&output) < 0)
		return EXIT_FAILURE;

	AUTO_FREE char *caveat = coverage_caveat(&profile->coverage);

	if (!profile->samples.count)
		empty_note(&profile->coverage, &options->selection);
	else if (options->output && isatty(STDERR_FILENO))
		log_info("wrote %s %s to %s",
			 count_format(tree->nodes.items[TREE_TOP].total[SIDE_MAIN].count).text,
			 measure_count_name(profile->coverage.unit), options->output);
	if (caveat && (format != FORMAT_REPORT || !profile->samples.count))
		log_warning("%s", caveat);
	return EXIT_SUCCESS;
}

const struct command command_dump = {
	.name = "dump",
	.summary = "the profile of a window, as a report, a flame graph or a file",
	.description =
		"Shows where the time went in a window, the last 5 minutes unless told.\n"
		"In the report, SELF is time in a function itself, and TOTAL includes what it\n"
		"calls. A selector may be repeated; a sample must match one value of each.\n",
	.examples = "  profctl dump --since 14:05 --until 14:06\n"
		    "  profctl dump --since 1h --unit nginx -o flame.html\n"
		    "  profctl dump --since yesterday --until today --group-by unit\n"
		    "  profctl dump --pid 812 --grep 'malloc|free' --format folded\n"
		    "  profctl dump --event off-cpu -o waits.pb.gz\n",
	.shared = OPTIONS_SELECTION | OPTIONS_PROFILE,
	.run = dump_run,
};

/* "What was this machine doing?", on one screen. */
#include <string.h>

#include "client/formats/formats.h"
#include "client/table.h"

#define WORTH_A_NOTE 0.1 /* share of the samples */

const char *group_heading(enum timeline_key group_by)
{
	static const char *const headings[] = { "COMMAND", "PROCESS",	"THREAD",
						"UNIT",	   "CONTAINER", "BINARY" };

	return headings[group_by];
}

static void summary_write(const struct document *document, const struct output *output)
{
	const struct calltree *tree = document->tree;
	const struct coverage *coverage = &tree->coverage[SIDE_MAIN];
	struct amount total = tree->nodes.items[TREE_TOP].total[SIDE_MAIN];
	double seconds = tree->seconds[SIDE_MAIN];
	AUTO_FREE char *window = window_describe(NULL, coverage, document->selectors[SIDE_MAIN]);
	AUTO_FREE char *caveat = coverage_caveat(coverage);
	struct quantity_text count = count_format(total.count);
	struct quantity_text time = span_format(MIN(total.weight, INT64_MAX));

	output_line(output, STYLE_BOLD, "%s", window);
	if (coverage->unit == UNIT_CPU)
		output_line(
			output, NULL, "%s samples, %s of CPU time: %.2f of %u CPUs busy on average",
			count.text, time.text, total.weight / seconds / NS_PER_S, coverage->cpus);
	else if (coverage->unit == UNIT_BLOCKED)
		output_line(output, NULL, "%s waits, %s off the CPU over all threads", count.text,
			    time.text);
	else
		output_line(output, NULL, "%s events in %s samples",
			    count_format(total.weight).text, count.text);
	if (caveat)
		output_line(output, STYLE_YELLOW, "%s", caveat);
}

static void groups_write(const struct calltree *tree, const struct tallies *groups, size_t limit,
			 const struct output *output)
{
	enum profile_unit unit = tree->coverage[SIDE_MAIN].unit;
	double seconds = tree->seconds[SIDE_MAIN];
	double whole = tree->nodes.items[TREE_TOP].total[SIDE_MAIN].weight, rest = 0;
	AUTO_FREE char *amount = xasprintf(">%s", measure_heading(unit));
	struct table table = { { ">SHARE", amount, group_heading(tree->options.group_by) } };

	for (size_t i = 0; i < groups->count; i++) {
		const struct tree_function *group =
			&tree->functions.items[groups->items[i].function];
		double weight = groups->items[i].total[SIDE_MAIN].weight;

		if (i >= limit && groups->count > limit + 1)
			rest += weight;
		else
			table_add(&table, NULL, share_format(weight, whole).text,
				  measure_amount(unit, weight, seconds).text, group->name,
				  group_processes(tree, group).text, group->place);
	}
	if (groups->count > limit + 1) {
		AUTO_FREE char *others = xasprintf("(%zu others)", groups->count - limit);

		table_add(&table, NULL, share_format(rest, whole).text,
			  measure_amount(unit, rest, seconds).text, others);
	}
	table_finish(&table, output);
}

static void functions_write(const struct calltree *tree, const struct tallies *functions,
			    size_t limit, const struct output *output)
{
	double whole = tree->nodes.items[TREE_TOP].total[SIDE_MAIN].weight;
	struct table table = { { ">SELF", ">TOTAL", "BINARY", "FUNCTION" } };

	for (size_t i = 0; i < MIN(functions->count, limit); i++) {
		const struct tally *row = &functions->items[i];
		const struct tree_function *function = &tree->functions.items[row->function];
		AUTO_FREE char *name = xasprintf("%s%s", function->name, function_suffix(function));

		table_add(&table, NULL, share_format(row->self[SIDE_MAIN].weight, whole).text,
			  share_format(row->total[SIDE_MAIN].weight, whole).text, function->binary,
			  name);
	}
	table_finish(&table, output);
}

static void stacks_write(const struct calltree *tree, size_t limit, const struct output *output)
{
	CLEANUP(tallies) struct tallies stacks = tally_stacks(tree, TREE_TOP);
	double whole = tree->nodes.items[TREE_TOP].total[SIDE_MAIN].weight;
	struct table table = { { ">SHARE", "HOTTEST STACKS, INNERMOST FIRST" } };

	for (size_t i = 0; i < MIN(stacks.count, limit); i++) {
		const struct tally *row = &stacks.items[i];
		const char *group = node_function(tree, node_group(tree, row->node))->name;
		AUTO_FREE char *stack = stack_describe(
			tree, row->node, (output->columns ?: 160) - 10 - strlen(group));
		AUTO_FREE char *line = xasprintf("%s: %s", group, stack);

		table_add(&table, NULL, share_format(row->self[SIDE_MAIN].weight, whole).text,
			  line);
	}
	table_finish(&table, output);
}

/* What is unknown about the stacks, where that is enough to mislead; else NULL. */
static char *gaps_describe(const struct calltree *tree, const struct tallies *functions)
{
	double whole = tree->nodes.items[TREE_TOP].total[SIDE_MAIN].weight;
	double unnamed = 0, truncated = 0;

	ARRAY_FOREACH (row, *functions) {
		const struct tree_function *function = &tree->functions.items[row->function];

		if (function->kind != FRAME_MARKER && !function->named)
			unnamed += row->self[SIDE_MAIN].weight;
		if (function->kind == FRAME_MARKER && !strcmp(function->name, "[truncated]"))
			truncated += row->total[SIDE_MAIN].weight;
	}
	if (MAX(unnamed, truncated) <= whole * WORTH_A_NOTE)
		return NULL;
	return xasprintf("%s %s; 'profctl binaries' says what would help.",
			 share_format(MAX(unnamed, truncated), whole).text,
			 unnamed > truncated ? "is in unnamed code" : "is in truncated stacks");
}

void report_write(const struct document *document, const struct output *output)
{
	const struct calltree *tree = document->tree;
	CLEANUP(tallies) struct tallies groups = tally_children(tree, TREE_TOP);
	CLEANUP(tallies) struct tallies functions = tally_functions(tree, TREE_TOP);
	AUTO_FREE char *gaps = gaps_describe(tree, &functions);
	/* The rest of a screen holds the summary, headings, notes and the prompt. */
	size_t rows = CLAMP(output->rows ?: 40, 24, 50) - 10 - (gaps ? 2 : 0);
	size_t group_rows = MIN(groups.count, rows / 4 + 1), stack_rows = rows / 5 + 1;
	size_t function_rows = document->limit ?: rows - group_rows - stack_rows;

	if (!groups.count)
		return;
	/* Waits and events end in the same few places, and it is their stacks that differ. */
	if (tree->coverage[SIDE_MAIN].unit != UNIT_CPU) {
		while (functions.count &&
		       !functions.items[functions.count - 1].self[SIDE_MAIN].weight)
			functions.count--;
		stack_rows += function_rows - MIN(functions.count, function_rows);
	}
	summary_write(document, output);
	groups_write(tree, &groups, document->limit ?: rows / 4, output);
	functions_write(tree, &functions, function_rows, output);
	stacks_write(tree, document->limit ?: stack_rows, output);
	if (gaps) {
		fputc('\n', output->file);
		output_line(output, STYLE_DIM, "%s", gaps);
	}
}

/* One page that needs nothing else: flame.html, then the data, then flame.js. */
#include <inttypes.h>

#include "client/formats/formats.h"
#include "client/text.h"

static const unsigned char page[] = {
#include "client/flame.html.inc"
};

static const unsigned char script[] = {
#include "client/flame.js.inc"
};

static json_object *side_describe(const struct document *document, enum side side)
{
	const struct coverage *coverage = &document->tree->coverage[side];
	json_object *window = coverage_describe(coverage);
	AUTO_FREE char *heading = window_describe(side == SIDE_BASE ? "Base," : NULL, coverage,
						  document->selectors[side]);
	AUTO_FREE char *caveat = coverage_caveat(coverage);

	json_set_string(window, "heading", heading);
	json_set_string(window, "caveat", caveat);
	json_set_double(window, "seconds", document->tree->seconds[side]);
	return window;
}

static const char *function_kind(const struct tree_function *function)
{
	if (function->is_group)
		return "group";
	if (function->kind == FRAME_MARKER)
		return "marker";
	if (function->inlined)
		return "inlined";
	if (function->kind != FRAME_USER)
		return function->kind == FRAME_KERNEL ? "kernel" : "jit";
	return function->named ? "user" : "unnamed";
}

static void functions_write(const struct calltree *tree, FILE *out)
{
	ARRAY_FOREACH (function, tree->functions) {
		AUTO_FREE char *name = text_clean(function->name);
		AUTO_FREE char *binary = text_clean(function->binary);

		fputs(function == tree->functions.items ? "[" : ",\n[", out);
		json_write_string(out, name);
		fputc(',', out);
		json_write_string(out, binary);
		fprintf(out, ",\"%s\"]", function_kind(function));
	}
}

/* In preorder: depth, function, own count and own weight, and the base's weight if there is one. */
static void nodes_write(const struct document *document, FILE *out)
{
	size_t depth = 0;

	for (struct tree_walk walk = { TREE_TOP }; tree_walk_next(document->tree, &walk);) {
		const struct tree_node *node = &document->tree->nodes.items[walk.node];

		if (walk.leaving) {
			depth--;
			continue;
		}
		fprintf(out, "%s%zu,%u,%" PRIu64 ",%" PRIu64, depth ? "," : "", depth,
			node->function, node->self[SIDE_MAIN].count, node->self[SIDE_MAIN].weight);
		if (document_compares(document))
			fprintf(out, ",%" PRIu64, node->self[SIDE_BASE].weight);
		depth++;
	}
}

void html_write(const struct document *document, const struct output *output)
{
	FILE *out = output->file;

	fwrite(page, 1, sizeof(page), out);
	fputs("<script type=\"application/json\" id=\"data\">{", out);
	for (int side = 0; side < 1 + document_compares(document); side++) {
		CLEANUP(json_object_put) json_object *window = side_describe(document, side);

		fputs(side == SIDE_BASE ? "\"base\":" : "\"window\":", out);
		json_write(out, window, false);
		fputs(",\n", out);
	}
	fputs("\"functions\":[", out);
	functions_write(document->tree, out);
	fputs("],\n\"nodes\":[", out);
	nodes_write(document, out);
	fputs("]}</script>\n<script>\n", out);
	fwrite(script, 1, sizeof(script), out);
	fputs("</script>\n</body>\n</html>\n", out);
}

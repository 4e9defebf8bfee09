/* The output formats, which docs/formats.md describes. Write errors stay in the stream. */
#pragma once

#include "client/calltree.h"

/* What to write, and how it came about. */
struct document {
	const struct calltree *tree;
	const struct profile *profile; /* behind the tree's main side; NULL in a comparison */
	const char *selectors[SIDES];  /* from selection_describe() */
	size_t limit;		       /* of rows in a table; 0 to fill a screen */
};

static inline bool document_compares(const struct document *document)
{
	return !document->profile;
}

void report_write(const struct document *document, const struct output *output);
void comparison_write(const struct document *document, const struct output *output);
void folded_write(const struct document *document, const struct output *output);
void pprof_write(const struct document *document, const struct output *output);
void html_write(const struct document *document, const struct output *output);
void speedscope_write(const struct document *document, const struct output *output);
void json_profile_write(const struct document *document, const struct output *output);

/* The heading of a column of groups. */
const char *group_heading(enum timeline_key group_by);

/* What `status --format prometheus` writes; a NULL status says that the daemon is down. */
void prometheus_write(json_object *status, FILE *out);

/* Profiles, and the list of binaries that is read off one. */
#include "daemon/query/query.h"

#include "common/wire.h"
#include "daemon/query/aggregate.h"
#include "daemon/symbols/symbols.h"

/* Drops the items whose number is 0, and makes the others' numbers their new positions. */
#define KEEP_USED(array, numbers)                                                                  \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		for (size_t i_ = 0; i_ < (array).count; i_++) {                                    \
			if ((numbers)[i_]) {                                                       \
				(array).items[kept_] = (array).items[i_];                          \
				(numbers)[i_] = kept_++;                                           \
			}                                                                          \
		}                                                                                  \
		(array).count = kept_;                                                             \
	} while (0)

/* Frames of stacks that grep turned down would tell of what was not asked for. */
static void drop_unused(struct profile *profile)
{
	AUTO_FREE uint32_t *frames = xcalloc(profile->frames.count, sizeof(*frames));
	AUTO_FREE uint32_t *binaries = xcalloc(profile->binaries.count, sizeof(*binaries));

	ARRAY_FOREACH (node, profile->nodes)
		frames[node->frame] = 1;
	KEEP_USED(profile->frames, frames);
	ARRAY_FOREACH (node, profile->nodes)
		node->frame = frames[node->frame];
	ARRAY_FOREACH (frame, profile->frames)
		if (frame->binary != PROFILE_NONE)
			binaries[frame->binary] = 1;
	KEEP_USED(profile->binaries, binaries);
	ARRAY_FOREACH (frame, profile->frames)
		if (frame->binary != PROFILE_NONE)
			frame->binary = binaries[frame->binary];
}

int query_profile(struct query *query, const struct profile_request *request,
		  struct profile **result)
{
	CLEANUP(profile_free) struct profile *profile = profile_new();
	struct scan scan;

	scan_begin(&scan, query, &request->selection, false, profile);
	scan.naming.inlined = request->inlined;
	scan.naming.lines = request->lines;
	aggregate(&scan, request->grouping);

	int error = scan_end(&scan);

	profile->coverage = scan.coverage;
	scan_deinit(&scan);
	if (error)
		return error;
	drop_unused(profile);
	*result = TAKE(profile);
	return 0;
}

struct binary_tally {
	uint32_t binary;
	uint64_t samples, self, unnamed, truncated;
	const struct profile_sample *last_seen, *last_unnamed; /* so that each counts once */
};

static void tally_sample(const struct profile *profile, const struct profile_sample *sample,
			 struct binary_tally *tallies)
{
	struct binary_tally *outermost = NULL;
	const struct profile_frame *frame = NULL;

	for (uint32_t node = sample->node; node != PROFILE_NONE;
	     node = profile->nodes.items[node].parent) {
		frame = &profile->frames.items[profile->nodes.items[node].frame];
		if (frame->binary == PROFILE_NONE)
			continue;

		struct binary_tally *tally = &tallies[frame->binary];

		if (!outermost)
			tally->self += sample->count;
		if (TAKE_OR(tally->last_seen, sample) != sample)
			tally->samples += sample->count;
		if (!frame->named && TAKE_OR(tally->last_unnamed, sample) != sample)
			tally->unnamed += sample->count;
		outermost = tally;
	}
	if (outermost && frame->kind == FRAME_MARKER && !strcmp(frame->name, MARKER_TRUNCATED))
		outermost->truncated += sample->count;
}

static int neediest_first(const void *left, const void *right)
{
	const struct binary_tally *a = left, *b = right;

	return COMPARE(b->unnamed + b->truncated, a->unnamed + a->truncated)
		       ?: COMPARE(b->samples, a->samples)
				  ?: COMPARE(a->binary, b->binary);
}

static json_object *describe_binary(const struct naming *naming, const struct binary_tally *tally)
{
	const struct profile_binary *binary = &naming->profile->binaries.items[tally->binary];
	struct binary_id id = naming_binary_id(naming, tally->binary);
	json_object *entry = json_object_new_object();

	json_set_string(entry, "name", binary->name);
	json_set_string(entry, "path", binary->path);
	json_set_string(entry, "build_id", binary->build_id);
	json_set_int(entry, "samples", tally->samples);
	json_set_int(entry, "self", tally->self);
	json_set_int(entry, "unnamed", tally->unnamed);
	json_set_int(entry, "truncated", tally->truncated);
	if (naming->query->symbols)
		symbols_describe(naming->query->symbols, &id, tally->unnamed, tally->truncated,
				 entry);
	return entry;
}

static json_object *list_binaries(const struct naming *naming)
{
	const struct profile *profile = naming->profile;
	size_t count = profile->binaries.count;
	AUTO_FREE struct binary_tally *tallies = xcalloc(count, sizeof(*tallies));
	json_object *list = json_object_new_array();

	for (size_t i = 0; i < count; i++)
		tallies[i].binary = i;
	ARRAY_FOREACH (sample, profile->samples)
		tally_sample(profile, sample, tallies);
	qsort(tallies, count, sizeof(*tallies), neediest_first);
	for (size_t i = 0; i < MIN(count, QUERY_MAX_BINARIES) && tallies[i].samples; i++)
		json_object_array_add(list, describe_binary(naming, &tallies[i]));
	return list;
}

int query_binaries(struct query *query, const struct selection *selection, json_object **reply)
{
	CLEANUP(profile_free) struct profile *profile = profile_new();
	struct scan scan;

	scan_begin(&scan, query, selection, false, profile);
	aggregate(&scan, GROUP_UNIT);

	int error = scan_end(&scan);

	if (!error) {
		*reply = json_object_new_object();
		json_object_object_add(*reply, "coverage", coverage_to_json(&scan.coverage));
		json_object_object_add(*reply, "binaries", list_binaries(&scan.naming));
	}
	scan_deinit(&scan);
	return error;
}

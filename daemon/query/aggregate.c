/*
 * Entries are first summed by their numbers in the epoch, which is cheap. Only then are their
 * frames named and their stacks carried over to the profile's tree, the heaviest first. If the
 * profile reaches its limit, the rest keep their weight but end in [omitted] where they would have
 * needed more room.
 */
#include "daemon/query/aggregate.h"

#include "daemon/query/cgroup.h"

#define SAMPLE_KEY_BYTES offsetof(struct profile_sample, count)

struct aggregation {
	struct scan *scan;
	struct profile *profile;
	enum grouping grouping;
	struct index node_index, task_index, sample_index;

	/* By the epoch's numbers: the profile's, plus one; 0 until it is known. */
	uint32_t *tasks, *nodes;
	ARRAY(struct profile_sample) sums; /* of a profile's task and an epoch's node */
	struct index sum_index;
	ARRAY(uint32_t) path;
};

static size_t answer_bytes(const struct aggregation *work)
{
	const struct profile *profile = work->profile;

	return naming_bytes(&work->scan->naming) + ARRAY_BYTES(profile->nodes) +
	       ARRAY_BYTES(profile->tasks) + ARRAY_BYTES(profile->samples) +
	       INDEX_BYTES(work->node_index) + INDEX_BYTES(work->task_index) +
	       INDEX_BYTES(work->sample_index);
}

static struct profile_task group_task(struct aggregation *work, const struct stored_task *stored)
{
	const struct dictionary *dictionary = work->scan->dictionary;
	struct profile *profile = work->profile;
	const char *cgroup = dictionary_text(dictionary, stored->cgroup);
	const char *none = profile_string(profile, "");
	struct profile_task task = { -1, -1, -1, none, none, none, none, none, none };
	struct cgroup_owner owner;

	/* Tasks come before the stacks of their epoch, and must leave them most of the room. */
	if (ARRAY_BYTES(profile->tasks) > work->scan->limit_bytes / 4) {
		task.comm = task.process_comm = profile_string(profile, MARKER_OMITTED);
		return task;
	}
	cgroup_parse(cgroup, &owner);
	if (work->grouping == GROUP_THREAD)
		task.tid = (int32_t)stored->tid;
	if (work->grouping <= GROUP_PROCESS) {
		task.pid = (int32_t)stored->pid;
		task.uid = stored->uid == UINT32_MAX ? -1 : (int64_t)stored->uid;
	}
	if (work->grouping <= GROUP_COMM) {
		task.comm = profile_string(profile, dictionary_text(dictionary, stored->comm));
		task.process_comm =
			profile_string(profile, dictionary_text(dictionary, stored->process_comm));
		task.cgroup = profile_string(profile, cgroup);
	}
	if (work->grouping != GROUP_CONTAINER)
		task.unit = profile_string(profile, owner.unit);
	if (work->grouping != GROUP_UNIT) {
		task.container = profile_string(profile, owner.container);
		task.pod = profile_string(profile, owner.pod);
	}
	return task;
}

static uint32_t map_task(struct aggregation *work, uint32_t stored)
{
	if (!work->tasks[stored]) {
		struct profile_task task =
			group_task(work, &work->scan->dictionary->tasks.items[stored]);

		work->tasks[stored] =
			INDEX_ADD(work->task_index, work->profile->tasks, &task, sizeof(task)) + 1;
	}
	return work->tasks[stored] - 1;
}

static uint32_t add_node(struct aggregation *work, uint32_t parent, uint32_t frame)
{
	struct profile_node node = { parent, frame };

	return INDEX_ADD(work->node_index, work->profile->nodes, &node, sizeof(node));
}

/* Without room, only nodes that exist are followed. */
static uint32_t map_node(struct aggregation *work, uint32_t stored, bool room)
{
	struct naming *naming = &work->scan->naming;
	const struct stored_node *nodes = work->scan->dictionary->nodes.items;
	uint32_t at = PROFILE_NONE;

	for (work->path.count = 0; stored >= NODE_FIRST && !work->nodes[stored];
	     stored = nodes[stored].parent)
		ARRAY_PUSH(work->path, stored);
	if (stored == NODE_TRUNCATED && !work->nodes[stored])
		work->nodes[stored] =
			add_node(work, at, naming_marker(naming, MARKER_TRUNCATED)) + 1;
	if (stored != NODE_WHOLE)
		at = work->nodes[stored] - 1;
	while (work->path.count) {
		stored = work->path.items[--work->path.count];

		struct chain chain = naming->chains[nodes[stored].frame];

		for (uint32_t i = 0; i < chain.count; i++) {
			struct profile_node node = { at, naming->links.items[chain.start + i] };

			at = room ? add_node(work, node.parent, node.frame)
				  : INDEX_FIND(work->node_index, work->profile->nodes, &node,
					       sizeof(node));
			if (at == INDEX_NONE)
				return add_node(work, node.parent,
						naming_marker(naming, MARKER_OMITTED));
		}
		work->nodes[stored] = at + 1;
	}
	return at;
}

static void add_sample(struct aggregation *work, const struct profile_sample *sum)
{
	struct profile *profile = work->profile;
	size_t bytes = answer_bytes(work), limit = work->scan->limit_bytes;
	struct profile_sample key = { .task = sum->task, .node = INDEX_NONE };

	scan_account(work->scan, bytes);
	/* The last eighth is for the stacks that are cut. */
	if (bytes < limit) {
		key.node = map_node(work, sum->node, bytes < limit / 8 * 7);
	} else if (work->nodes[sum->node]) {
		key.node = work->nodes[sum->node] - 1;
		if (INDEX_FIND(work->sample_index, profile->samples, &key, SAMPLE_KEY_BYTES) ==
		    INDEX_NONE)
			key.node = INDEX_NONE;
	}
	if (key.node == INDEX_NONE)
		key.node = add_node(work, PROFILE_NONE,
				    naming_marker(&work->scan->naming, MARKER_OMITTED));

	uint32_t at = INDEX_ADD(work->sample_index, profile->samples, &key, SAMPLE_KEY_BYTES);

	profile->samples.items[at].count += sum->count;
	profile->samples.items[at].weight += sum->weight;
}

static int heaviest_first(const void *left, const void *right)
{
	const struct profile_sample *a = left, *b = right;

	return COMPARE(b->weight, a->weight) ?: COMPARE(a->node, b->node) ?: COMPARE(a->task, b->task);
}

static void carry_over(struct aggregation *work)
{
	AUTO_FREE bool *wanted = xcalloc(work->scan->dictionary->nodes.count, sizeof(*wanted));

	index_reset(&work->sum_index);
	ARRAY_FOREACH (sum, work->sums)
		wanted[sum->node] = true;
	if (!work->scan->error)
		naming_resolve(&work->scan->naming, wanted);
	ARRAY_SORT(work->sums, heaviest_first);
	ARRAY_FOREACH (sum, work->sums)
		if (!work->scan->error)
			add_sample(work, sum);
	work->sums.count = 0;
}

static void aggregate_epoch(struct aggregation *work)
{
	struct scan *scan = work->scan;
	const struct entry *entry = &scan->reader.entry;
	size_t most_sums = scan->limit_bytes / 5 / sizeof(*work->sums.items);
	struct profile_sample *sum = NULL;

	work->tasks = xcalloc(scan->dictionary->tasks.count, sizeof(*work->tasks));
	work->nodes = xcalloc(scan->dictionary->nodes.count, sizeof(*work->nodes));
	while (scan_next(scan)) {
		struct profile_sample key = { map_task(work, entry->task), entry->node };

		/* A stack's seconds follow each other in a bucket. */
		if (!sum || sum->node != key.node || sum->task != key.task) {
			if (work->sums.count >= most_sums)
				carry_over(work);

			uint32_t at =
				INDEX_ADD(work->sum_index, work->sums, &key, SAMPLE_KEY_BYTES);

			sum = &work->sums.items[at];
		}
		sum->count += entry->count;
		sum->weight += entry->weight;
	}
	carry_over(work);
	free(work->tasks);
	free(work->nodes);
}

void aggregate(struct scan *scan, enum grouping grouping)
{
	struct aggregation work = { .scan = scan,
				    .profile = scan->naming.profile,
				    .grouping = grouping };

	while (scan_next_epoch(scan))
		aggregate_epoch(&work);
	index_reset(&work.node_index);
	index_reset(&work.task_index);
	index_reset(&work.sample_index);
	free(work.sums.items);
	free(work.path.items);
}

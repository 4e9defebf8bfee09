/*
 * Entries are first summed by their numbers in the epoch, which is cheap. Only then are their
 * frames named and their stacks carried over to the profile's tree, the heaviest first. If the
 * profile nears its limit, light stacks keep their weight but end in [omitted] where they would
 * have needed more room. Part of the room is held back for heavy stacks of later epochs.
 */
#include "daemon/query/aggregate.h"

#include "daemon/query/cgroup.h"

#define SAMPLE_KEY_BYTES offsetof(struct profile_sample, count)

/* A stack is heavy if it has this share of the weight so far. */
#define HEAVY_SHARE 1e-4

struct aggregation {
	struct scan *scan;
	struct profile *profile;
	enum grouping grouping;
	struct index node_index, task_index, sample_index;
	double weight;

	/* The epoch's tasks with what the grouping ignores cleared. */
	ARRAY(struct stored_task) groups;
	struct index group_index;
	uint32_t *group_of;		   /* by task: its group plus one; 0 until it is known */
	uint32_t *task_of;		   /* by group: the profile's task, likewise */
	uint32_t *node_of;		   /* by node: the profile's node, likewise */
	ARRAY(struct profile_sample) sums; /* by group and the epoch's node */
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

static uint32_t find_group(struct aggregation *work, uint32_t task)
{
	if (work->group_of[task])
		return work->group_of[task] - 1;

	struct stored_task group = work->scan->dictionary->tasks.items[task];

	group.key = 0;
	if (work->grouping > GROUP_THREAD)
		group.tid = UINT32_MAX;
	if (work->grouping > GROUP_PROCESS)
		group.pid = group.uid = UINT32_MAX;
	if (work->grouping > GROUP_COMM)
		group.comm = group.process_comm = 0;
	work->group_of[task] =
		INDEX_ADD(work->group_index, work->groups, &group, sizeof(group)) + 1;
	return work->group_of[task] - 1;
}

static struct profile_task describe_group(struct aggregation *work, const struct stored_task *group)
{
	const struct dictionary *dictionary = work->scan->dictionary;
	struct profile *profile = work->profile;
	const char *cgroup = dictionary_text(dictionary, group->cgroup);
	struct cgroup_owner owner;

	cgroup_parse(cgroup, &owner);
	return (struct profile_task){
		.pid = (int32_t)group->pid,
		.tid = (int32_t)group->tid,
		.uid = group->uid == UINT32_MAX ? -1 : (int64_t)group->uid,
		.comm = profile_string(profile, dictionary_text(dictionary, group->comm)),
		.process_comm =
			profile_string(profile, dictionary_text(dictionary, group->process_comm)),
		.cgroup = profile_string(profile, work->grouping <= GROUP_COMM ? cgroup : ""),
		.unit = profile_string(profile,
				       work->grouping != GROUP_CONTAINER ? owner.unit : ""),
		.container = profile_string(profile,
					    work->grouping != GROUP_UNIT ? owner.container : ""),
		.pod = profile_string(profile, work->grouping != GROUP_UNIT ? owner.pod : ""),
	};
}

static uint32_t map_task(struct aggregation *work, uint32_t group, bool room)
{
	static const struct stored_task nobody = { 0, UINT32_MAX, UINT32_MAX, UINT32_MAX };
	struct profile *profile = work->profile;

	if (work->task_of[group])
		return work->task_of[group] - 1;

	/* Even asking whether a task is known takes room, for its strings. */
	bool may_ask = room || naming_bytes(&work->scan->naming) < work->scan->limit_bytes / 2;
	struct profile_task task =
		describe_group(work, may_ask ? &work->groups.items[group] : &nobody);

	if (room || (may_ask && INDEX_FIND(work->task_index, profile->tasks, &task, sizeof(task)) !=
					INDEX_NONE)) {
		work->task_of[group] =
			INDEX_ADD(work->task_index, profile->tasks, &task, sizeof(task)) + 1;
		return work->task_of[group] - 1;
	}
	task = describe_group(work, &nobody);
	task.comm = task.process_comm = profile_string(profile, MARKER_OMITTED);
	return INDEX_ADD(work->task_index, profile->tasks, &task, sizeof(task));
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

	for (work->path.count = 0; stored >= NODE_FIRST && !work->node_of[stored];
	     stored = nodes[stored].parent)
		ARRAY_PUSH(work->path, stored);
	if (stored == NODE_TRUNCATED && !work->node_of[stored])
		work->node_of[stored] =
			add_node(work, at, naming_marker(naming, MARKER_TRUNCATED)) + 1;
	if (stored != NODE_WHOLE)
		at = work->node_of[stored] - 1;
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
		work->node_of[stored] = at + 1;
	}
	return at;
}

static void add_sample(struct aggregation *work, const struct profile_sample *sum, bool heavy)
{
	struct profile *profile = work->profile;
	size_t bytes = answer_bytes(work), eighth = work->scan->limit_bytes / 8;
	bool room = bytes < (heavy ? 8 : 6) * eighth;
	struct profile_sample key = { map_task(work, sum->task, room), INDEX_NONE };

	scan_account(work->scan, bytes);
	/* Cutting a stack takes a node and a sample. When those run out too, all of it goes. */
	if (room || bytes < 7 * eighth) {
		key.node = map_node(work, sum->node, room);
	} else if (work->node_of[sum->node]) {
		key.node = work->node_of[sum->node] - 1;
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

static void carry_sums(struct aggregation *work, size_t start, size_t end, bool heavy)
{
	struct scan *scan = work->scan;

	if (start == end || !scan_may_go_on(scan))
		return;

	AUTO_FREE bool *wanted = xcalloc(scan->dictionary->nodes.count, sizeof(*wanted));

	for (size_t i = start; i < end; i++)
		wanted[work->sums.items[i].node] = true;
	naming_resolve(&scan->naming, wanted, scan->limit_bytes / 8 * (heavy ? 5 : 4));
	for (size_t i = start; i < end && scan_may_go_on(scan); i++)
		add_sample(work, &work->sums.items[i], heavy);
}

static void carry_over(struct aggregation *work)
{
	size_t heavy = 0;

	index_reset(&work->sum_index);
	ARRAY_SORT(work->sums, heaviest_first);
	ARRAY_FOREACH (sum, work->sums)
		work->weight += (double)sum->weight;
	while (heavy < work->sums.count &&
	       (double)work->sums.items[heavy].weight > work->weight * HEAVY_SHARE)
		heavy++;
	carry_sums(work, 0, heavy, true);
	carry_sums(work, heavy, work->sums.count, false);
	work->sums.count = 0;
}

static void aggregate_epoch(struct aggregation *work)
{
	struct scan *scan = work->scan;
	const struct entry *entry = &scan->reader.entry;
	size_t most_sums = scan->limit_bytes / 5 / sizeof(*work->sums.items);
	struct profile_sample *sum = NULL;

	work->group_of = xcalloc(scan->dictionary->tasks.count, sizeof(uint32_t));
	work->task_of = xcalloc(scan->dictionary->tasks.count, sizeof(uint32_t));
	work->node_of = xcalloc(scan->dictionary->nodes.count, sizeof(uint32_t));
	while (scan_next(scan)) {
		struct profile_sample key = { find_group(work, entry->task), entry->node };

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
	work->groups.count = 0;
	index_reset(&work->group_index);
	free(work->group_of);
	free(work->task_of);
	free(work->node_of);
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
	free(work.groups.items);
	free(work.sums.items);
	free(work.path.items);
}

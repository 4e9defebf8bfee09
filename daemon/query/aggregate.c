/*
 * Entries are first summed by their numbers in the epoch, which is cheap. Only then are their
 * frames named and their stacks carried over to the profile's tree, the heaviest first. If the
 * profile nears its limit, light stacks keep their weight but end in [omitted] where they would
 * have needed more room. Part of the room is held back for heavy stacks of later epochs.
 */
#include "daemon/query/aggregate.h"

#include "common/tree.h"
#include "daemon/query/cgroup.h"

#define SAMPLE_KEY_BYTES offsetof(struct profile_sample, count)

/* A stack is heavy if it has this share of the weight so far. */
#define HEAVY_SHARE 1e-4
#define BATCH_ENTRIES 32

struct aggregation {
	struct scan *scan;
	struct profile *profile;
	enum grouping grouping;
	struct tree_index tree;
	struct index task_index, sample_index;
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
	       INDEX_BYTES(work->tree.index) + INDEX_BYTES(work->task_index) +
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

	return TREE_ADD(work->tree, work->profile->nodes, node);
}

/* Without room, only nodes that exist are followed. */
static uint32_t map_node(struct aggregation *work, uint32_t stored, bool room)
{
	struct naming *naming = &work->scan->naming;
	const struct profile_node *nodes = work->scan->dictionary->nodes.items;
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
				  : tree_find(&work->tree, work->profile->nodes.items,
					      work->profile->nodes.count, node);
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

/* Sums are ranked by the length of their weight in bits, which needs no comparing. */
#define RANKS 65

static unsigned rank_of(uint64_t weight)
{
	return weight ? __builtin_clzll(weight) : RANKS - 1;
}

static void carry_sums(struct aggregation *work, const uint32_t *order, size_t count, bool heavy)
{
	struct scan *scan = work->scan;
	const struct profile_sample *sums = work->sums.items;

	if (!count || !scan_may_go_on(scan))
		return;

	AUTO_FREE bool *wanted = xcalloc(scan->dictionary->nodes.count, sizeof(*wanted));

	for (size_t i = 0; i < count; i++)
		wanted[sums[order[i]].node] = true;
	naming_resolve(&scan->naming, wanted, scan->limit_bytes / 8 * (heavy ? 5 : 4));
	for (size_t i = 0; i < count && scan_may_go_on(scan); i++) {
		uint32_t coming = sums[order[MIN(i + 8, count - 1)]].node;

		__builtin_prefetch(&work->node_of[coming]);
		__builtin_prefetch(&scan->dictionary->nodes.items[coming]);
		add_sample(work, &sums[order[i]], heavy);
	}
}

static void carry_over(struct aggregation *work)
{
	AUTO_FREE uint32_t *order = xcalloc(work->sums.count, sizeof(*order));
	size_t next[RANKS + 1] = { 0 };

	index_reset(&work->sum_index);
	ARRAY_FOREACH (sum, work->sums)
		next[rank_of(sum->weight) + 1]++;
	for (int rank = 0; rank < RANKS; rank++)
		next[rank + 1] += next[rank];

	size_t heavy = next[rank_of((uint64_t)MIN(work->weight * HEAVY_SHARE, 1e19))];

	for (size_t i = 0; i < work->sums.count; i++)
		order[next[rank_of(work->sums.items[i].weight)]++] = i;
	carry_sums(work, order, heavy, true);
	carry_sums(work, order + heavy, work->sums.count - heavy, false);
	work->sums.count = 0;
}

/* Leaves the upper half of the pass's nodes to a later one. Returns where it ends now. */
static uint32_t halve_pass(struct aggregation *work, uint32_t start, uint32_t end)
{
	size_t kept = 0;

	end = start + (end - start) / 2;
	ARRAY_FOREACH (sum, work->sums)
		if (sum->node < end)
			work->sums.items[kept++] = *sum;
	work->sums.count = kept;
	index_reset(&work->sum_index);
	return end;
}

/* In batches, so that the cache misses of many entries overlap. */
static void add_sums(struct aggregation *work, const struct profile_sample *batch, size_t count)
{
	const struct index *index = &work->sum_index;
	const uint32_t *slots[BATCH_ENTRIES];

	for (size_t i = 0; i < count && index->size; i++) {
		slots[i] = index_first_slot(index, &batch[i], SAMPLE_KEY_BYTES);
		__builtin_prefetch(slots[i]);
	}
	for (size_t i = 0; i < count && index->size; i++)
		__builtin_prefetch(work->sums.items + MAX(*slots[i], 1) - 1);
	for (size_t i = 0; i < count; i++) {
		size_t before = work->sums.count;
		uint32_t at = INDEX_ADD(work->sum_index, work->sums, &batch[i], SAMPLE_KEY_BYTES);

		if (at != before) {
			work->sums.items[at].count += batch[i].count;
			work->sums.items[at].weight += batch[i].weight;
		}
	}
}

/* Sums the entries of a range of nodes, or of as much of it as fits. Returns where that ends. */
static uint32_t sum_pass(struct aggregation *work, uint32_t start, uint32_t end)
{
	struct scan *scan = work->scan;
	const struct entry *entry = &scan->reader.entry;
	size_t most = scan->limit_bytes / 4 / sizeof(*work->sums.items), count = 0;
	struct profile_sample batch[BATCH_ENTRIES];

	while (scan_next(scan)) {
		if (!start)
			work->weight += (double)entry->weight;
		if (entry->node < start || entry->node >= end)
			continue;
		batch[count++] =
			(struct profile_sample){ find_group(work, entry->task), entry->node,
						 entry->count, entry->weight };
		if (count < BATCH_ENTRIES)
			continue;
		add_sums(work, batch, TAKE_OR(count, 0));
		while (work->sums.count > most && end - start > 1)
			end = halve_pass(work, start, end);
	}
	add_sums(work, batch, count);
	return end;
}

static void aggregate_epoch(struct aggregation *work)
{
	struct scan *scan = work->scan;
	uint32_t nodes = scan->dictionary->nodes.count;

	work->group_of = xcalloc(scan->dictionary->tasks.count, sizeof(uint32_t));
	work->task_of = xcalloc(scan->dictionary->tasks.count, sizeof(uint32_t));
	work->node_of = xcalloc(nodes, sizeof(uint32_t));
	for (uint32_t start = 0; start < nodes && !scan->error; scan_rewind(scan)) {
		start = sum_pass(work, start, nodes);
		carry_over(work);
	}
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
	index_reset(&work.tree.index);
	index_reset(&work.task_index);
	index_reset(&work.sample_index);
	free(work.groups.items);
	free(work.sums.items);
	free(work.path.items);
}

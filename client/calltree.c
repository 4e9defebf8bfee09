#include "client/calltree.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/interner.h"

enum grouping calltree_grouping(enum timeline_key group_by)
{
	return group_by == TIMELINE_THREAD ? GROUP_THREAD : GROUP_PROCESS;
}

const char *function_suffix(const struct tree_function *function)
{
	if (function->inlined)
		return "_[i]";
	if (function->kind == FRAME_KERNEL)
		return "_[k]";
	return function->kind == FRAME_JIT ? "_[j]" : "";
}

struct quantity_text group_processes(const struct calltree *tree, const struct tree_function *group)
{
	enum timeline_key key = tree->options.group_by;
	struct quantity_text out = { "" };

	if (key == TIMELINE_PROCESS || key == TIMELINE_THREAD)
		return out;
	if (group->processes == 1)
		snprintf(out.text, sizeof(out.text), "pid %" PRId64, group->pid);
	else if (group->processes)
		snprintf(out.text, sizeof(out.text), "%u processes", group->processes);
	return out;
}

static uint32_t function_add(struct calltree *tree, struct tree_function function)
{
	function.name = interner_string(tree->strings, function.name);
	function.binary = interner_string(tree->strings, function.binary ?: "");

	uintptr_t key[] = { (uintptr_t)function.name,
			    tree->options.by_binary ? (uintptr_t)function.binary : 0,
			    function.kind << 2 | function.inlined << 1 | function.is_group };
	uint32_t index = interner_add(tree->function_keys, key, sizeof(key));

	if (index >= tree->functions.count)
		ARRAY_PUSH(tree->functions, function);
	else if (tree->functions.items[index].binary != function.binary)
		tree->functions.items[index].binary = "";
	return index;
}

static uint32_t node_add(struct calltree *tree, uint32_t parent, uint32_t function)
{
	struct profile_node node = { parent, function };

	return TREE_ADD(tree->outline_index, tree->outline, node);
}

static uint32_t group_add(struct calltree *tree, const char *name)
{
	struct tree_function group = { name, .kind = FRAME_MARKER, .named = true,
				       .is_group = true };

	return node_add(tree, TREE_TOP, function_add(tree, group));
}

char *container_name(const char *container)
{
	bool is_id = !container[strspn(container, "0123456789abcdef")];

	return *container ? xasprintf("%.*s", is_id ? 12 : 255, container) : xstrdup("[host]");
}

static char *group_name(const struct calltree_options *options, const struct profile_task *task)
{
	const char *thread = *task->comm ? task->comm : "[unknown]";
	const char *process = *task->process_comm ? task->process_comm : thread;

	switch (options->group_by) {
	case TIMELINE_PROCESS:
		return xasprintf("%s (%" PRId64 ")", process, task->pid);
	case TIMELINE_THREAD:
		return xasprintf("%s (%" PRId64 "/%" PRId64 ")", thread, task->pid, task->tid);
	case TIMELINE_UNIT:
		return xstrdup(*task->unit ? task->unit : "[no unit]");
	case TIMELINE_CONTAINER:
		return container_name(task->container);
	default:
		return xstrdup(options->thread_names ? thread : process);
	}
}

static uint32_t task_group(struct calltree *tree, const struct profile_task *task)
{
	AUTO_FREE char *name = group_name(&tree->options, task);
	uint32_t node = group_add(tree, tree->options.only_group ?: name);
	struct tree_function *group = &tree->functions.items[tree->outline.items[node].frame];
	enum timeline_key key = tree->options.group_by;
	AUTO_FREE char *container = container_name(task->container), *place = NULL;

	if (key == TIMELINE_CONTAINER && *task->pod)
		place = xasprintf("pod %s", task->pod);
	else if (key != TIMELINE_CONTAINER && *task->container)
		place = xasprintf("container %s", container);
	else
		place = xstrdup(key == TIMELINE_UNIT ? "" : task->unit);
	group->place = !group->place || !strcmp(group->place, place)
			       ? interner_string(tree->strings, place)
			       : "";

	int64_t process[] = { node, task->pid };
	uint32_t known = interner_count(tree->process_keys);

	if (task->pid >= 0 && interner_add(tree->process_keys, process, sizeof(process)) == known) {
		group->processes++;
		group->pid = task->pid;
	}
	return node;
}

/* That of the innermost frame which is code. */
static uint32_t binary_group(struct calltree *tree, const struct profile *profile, uint32_t node)
{
	for (; node != PROFILE_NONE; node = profile->nodes.items[node].parent) {
		const struct profile_frame *frame =
			&profile->frames.items[profile->nodes.items[node].frame];

		if (frame->kind != FRAME_MARKER && frame->binary != PROFILE_NONE)
			return group_add(tree, profile->binaries.items[frame->binary].name);
	}
	return group_add(tree, "[unknown]");
}

/* The names of binaries that both profiles have, but in no common build. */
static struct interner *rebuilt_binaries(const struct profile *profile, const struct profile *base)
{
	CLEANUP(interner_free) struct interner *names = interner_new();
	CLEANUP(interner_free) struct interner *builds = interner_new();
	struct interner *rebuilt = interner_new();

	if (!base)
		return rebuilt;
	ARRAY_FOREACH (binary, base->binaries) {
		interner_add_string(names, binary->name);
		interner_add_string(builds, binary->build_id);
	}
	ARRAY_FOREACH (binary, profile->binaries)
		if (interner_find_string(names, binary->name) != INTERNER_NONE &&
		    interner_find_string(builds, binary->build_id) == INTERNER_NONE)
			interner_add_string(rebuilt, binary->name);
	return rebuilt;
}

static uint32_t frame_function(struct calltree *tree, const struct profile *profile,
			       const struct profile_frame *frame, const struct interner *rebuilt)
{
	const char *binary = frame->binary == PROFILE_NONE || frame->kind == FRAME_MARKER
				     ? ""
				     : profile->binaries.items[frame->binary].name;
	AUTO_FREE char *name = NULL;

	/* An address means nothing in another build. */
	if (!frame->named && interner_find_string(rebuilt, binary) != INTERNER_NONE)
		name = xasprintf("[unnamed in %s]", binary);
	else if (*frame->file)
		name = xasprintf("%s (%s:%u)", frame->name, basename(frame->file), frame->line);
	return function_add(tree, (struct tree_function){ name ?: frame->name, binary, frame->kind,
							  frame->named, frame->inlined });
}

static uint32_t *sample_groups(struct calltree *tree, const struct profile *profile)
{
	uint32_t *groups = xcalloc(profile->samples.count, sizeof(*groups));
	AUTO_FREE uint32_t *of_task = xcalloc(profile->tasks.count, sizeof(*of_task));
	bool by_binary = tree->options.group_by == TIMELINE_BINARY && !tree->options.only_group;

	for (size_t i = 0; i < profile->samples.count; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];

		if (by_binary)
			of_task[sample->task] = binary_group(tree, profile, sample->node);
		else if (!of_task[sample->task])
			of_task[sample->task] =
				task_group(tree, &profile->tasks.items[sample->task]);
		groups[i] = of_task[sample->task];
	}
	return groups;
}

/* The positions of the keys, sorted by key. All keys are below `bound`. */
static uint32_t *order_by(const uint32_t *keys, size_t count, size_t bound)
{
	uint32_t *order = xcalloc(count, sizeof(*order));
	AUTO_FREE uint32_t *next = xcalloc(bound + 1, sizeof(*next));

	for (size_t i = 0; i < count; i++)
		next[keys[i] + 1]++;
	for (size_t key = 0; key < bound; key++)
		next[key + 1] += next[key];
	for (size_t i = 0; i < count; i++)
		order[next[keys[i]]++] = i;
	return order;
}

/*
 * Returns the node of each sample. Taking a group at a time, each of the profile's nodes is looked
 * up once for each group.
 */
static uint32_t *side_outline(struct calltree *tree, const struct profile *profile,
			      const struct interner *rebuilt)
{
	uint32_t *places = sample_groups(tree, profile);
	AUTO_FREE uint32_t *order = order_by(places, profile->samples.count, tree->outline.count);
	AUTO_FREE uint32_t *functions = xcalloc(profile->frames.count, sizeof(*functions));
	AUTO_FREE struct {
		uint32_t group, node;
	} *seen = xcalloc(profile->nodes.count, sizeof(*seen));
	ARRAY(uint32_t) path = { 0 };

	for (size_t i = 0; i < profile->frames.count; i++)
		functions[i] = frame_function(tree, profile, &profile->frames.items[i], rebuilt);
	for (size_t i = 0; i < profile->samples.count; i++) {
		uint32_t group = places[order[i]], from = profile->samples.items[order[i]].node;

		for (; from != PROFILE_NONE && seen[from].group != group;
		     from = profile->nodes.items[from].parent)
			ARRAY_PUSH(path, from);

		uint32_t node = from == PROFILE_NONE ? group : seen[from].node;

		while (path.count) {
			from = path.items[--path.count];
			node = node_add(tree, node, functions[profile->nodes.items[from].frame]);
			seen[from].group = group;
			seen[from].node = node;
		}
		places[order[i]] = node;
	}
	free(path.items);
	return places;
}

static void nodes_make(struct calltree *tree)
{
	size_t count = tree->outline.count, bytes = count * sizeof(struct tree_node);
	struct tree_node *nodes = xmalloc(bytes);
	size_t into_page = (uintptr_t)nodes % getpagesize();

	/* On a large host, page faults and TLB misses would take much of a dump's time. */
	if (bytes > 4 * MIB)
		madvise((char *)nodes - into_page, bytes, MADV_HUGEPAGE);
	for (size_t i = 0; i < count; i++)
		nodes[i] = (struct tree_node){ tree->outline.items[i].parent,
					       tree->outline.items[i].frame, TREE_NONE, TREE_NONE };
	tree->nodes.items = nodes;
	tree->nodes.count = tree->nodes.capacity = count;
}

static void side_fill(struct calltree *tree, enum side side, const struct profile *profile,
		      const uint32_t *places)
{
	tree->coverage[side] = profile->coverage;
	tree->seconds[side] = coverage_seconds(&profile->coverage);
	ARRAY_FOREACH (sample, profile->samples)
		amount_add(&tree->nodes.items[*places++].self[side],
			   (struct amount){ sample->count, sample->weight });
}

static int name_compare(const void *a, const void *b, void *context)
{
	const struct tree_function *functions = context;

	return strcmp(functions[*(const uint32_t *)a].name, functions[*(const uint32_t *)b].name);
}

static void nodes_total(struct calltree *tree)
{
	struct tree_node *nodes = tree->nodes.items;

	for (size_t i = tree->nodes.count; i--;) {
		for (int side = 0; side < SIDES; side++) {
			amount_add(&nodes[i].total[side], nodes[i].self[side]);
			if (i != TREE_TOP)
				amount_add(&nodes[nodes[i].parent].total[side],
					   nodes[i].total[side]);
		}
	}
}

/* Siblings go by name. There are far fewer functions than nodes, so only those are sorted. */
static void nodes_link(struct calltree *tree)
{
	struct tree_node *nodes = tree->nodes.items;
	size_t count = tree->functions.count;
	AUTO_FREE uint32_t *by_name = xcalloc(count, sizeof(*by_name));
	AUTO_FREE uint32_t *rank_of = xcalloc(count, sizeof(*rank_of));
	AUTO_FREE uint32_t *ranks = xcalloc(tree->nodes.count, sizeof(*ranks));
	AUTO_FREE uint32_t *children = xcalloc(tree->nodes.count, sizeof(*children));
	const struct profile_node *outline = tree->outline.items;

	for (size_t i = 0; i < count; i++)
		by_name[i] = i;
	qsort_r(by_name, count, sizeof(*by_name), name_compare, tree->functions.items);
	for (size_t i = 0; i < count; i++)
		rank_of[by_name[i]] = i + 1;
	for (size_t i = 1; i < tree->nodes.count; i++)
		children[outline[i].parent]++;
	/* An only child has rank 0, so that most nodes are linked in the order of memory. */
	for (size_t i = 1; i < tree->nodes.count; i++)
		ranks[i] = children[outline[i].parent] > 1 ? rank_of[outline[i].frame] : 0;

	AUTO_FREE uint32_t *order = order_by(ranks, tree->nodes.count, count + 1);

	for (size_t i = tree->nodes.count; --i;)
		nodes[order[i]].next_sibling =
			TAKE_OR(nodes[outline[order[i]].parent].first_child, order[i]);
}

struct calltree *calltree_new(const struct calltree_options *options, const struct profile *profile,
			      const struct profile *base)
{
	CLEANUP(interner_free) struct interner *rebuilt = rebuilt_binaries(profile, base);
	struct calltree *tree = NEW(struct calltree);

	*tree = (struct calltree){
		.options = *options,
		.seconds = { 1, 1 },
		.strings = interner_new(),
		.function_keys = interner_new(),
		.process_keys = interner_new(),
	};
	node_add(tree, TREE_NONE,
		 function_add(tree, (struct tree_function){ "all", "", FRAME_MARKER, true }));

	AUTO_FREE uint32_t *places = side_outline(tree, profile, rebuilt);
	AUTO_FREE uint32_t *base_places = base ? side_outline(tree, base, rebuilt) : NULL;

	nodes_make(tree);
	side_fill(tree, SIDE_MAIN, profile, places);
	if (base)
		side_fill(tree, SIDE_BASE, base, base_places);
	nodes_total(tree);
	nodes_link(tree);
	free(TAKE(tree->outline.items));
	index_reset(&tree->outline_index.index);
	interner_free(TAKE(tree->function_keys));
	interner_free(TAKE(tree->process_keys));
	return tree;
}

void calltree_free(struct calltree *tree)
{
	interner_free(tree->strings);
	free(tree->functions.items);
	free(tree->nodes.items);
	free(tree);
}

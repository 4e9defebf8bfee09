/* Weight over time: for each step its total, its busiest second and its heaviest consumers. */
#include "common/interner.h"
#include "common/wire.h"
#include "daemon/query/cgroup.h"
#include "daemon/query/scan.h"

#define DEFAULT_STEPS 60

/* As json-c objects, a consumer takes about this much. */
#define CONSUMER_BYTES 1000

struct consumer {
	int64_t name; /* in `names` */
	int32_t pid, tid;
};

struct cell {
	struct consumer consumer;
	int64_t step;
	uint64_t count, weight;
};

struct second {
	int64_t time_s;
	double weight;
};

struct step {
	uint64_t count, weight, lost;
	struct second peak;
};

struct timeline {
	struct scan scan;
	const struct timeline_request *request;
	int64_t start_s, step_s;
	unsigned consumers;
	struct interner *names;
	ARRAY(struct step) steps;
	ARRAY(struct cell) cells;
	ARRAY(struct second) seconds;
	struct index cell_index, second_index;

	/* The entries of one bucket and consumer follow each other, and are summed here first. */
	struct bucket bucket;
	struct consumer consumer;
	struct {
		uint64_t count, weight;
	} run[BUCKET_MAX_SECONDS];
	uint64_t run_seconds; /* a bit for each that is in use */
};

/* Steps start at `since` and cover the window, from the step in which the history begins. */
static void lay_out_steps(struct timeline *timeline)
{
	static const int64_t round_s[] = { 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600 };
	const struct coverage *coverage = &timeline->scan.coverage;
	int64_t since_s = timeline->request->selection.since_s;
	int64_t span_s = coverage->until_s - coverage->since_s, step_s = timeline->request->step_s;

	if (step_s <= 0) {
		size_t i = 0;

		while (i + 1 < ARRAY_SIZE(round_s) && round_s[i] * DEFAULT_STEPS < span_s)
			i++;
		step_s = roundup(MAX(span_s / DEFAULT_STEPS, 1), round_s[i]);
	}
	/* Steps that hold unequal numbers of buckets would show a ripple that never was. */
	step_s = CLAMP(step_s, howmany(span_s, QUERY_MAX_STEPS), INT32_MAX);
	step_s = roundup(MAX(step_s, 1), coverage->resolution_s);
	timeline->step_s = step_s;
	timeline->start_s = coverage->since_s - (coverage->since_s - since_s) % step_s;

	size_t count = span_s ? howmany(coverage->until_s - timeline->start_s, step_s) : 0;

	timeline->steps.items = xcalloc(count, sizeof(*timeline->steps.items));
	timeline->steps.count = count;
	timeline->consumers =
		MIN(timeline->request->consumers,
		    MAX(timeline->scan.limit_bytes / 2 / CONSUMER_BYTES / MAX(count, 1), 1));
}

static int64_t step_at(const struct timeline *timeline, int64_t time_s)
{
	return CLAMP((time_s - timeline->start_s) / timeline->step_s, 0,
		     (int64_t)timeline->steps.count - 1);
}

static int by_step_heaviest_first(const void *left, const void *right)
{
	const struct cell *a = left, *b = right;

	return COMPARE(a->step, b->step) ?: COMPARE(b->weight, a->weight) ?: memcmp(a, b, sizeof(*a));
}

static void keep_heaviest(struct timeline *timeline, size_t per_step)
{
	size_t kept = 0, rank = 0;
	int64_t step = -1;

	ARRAY_SORT(timeline->cells, by_step_heaviest_first);
	ARRAY_FOREACH (cell, timeline->cells) {
		rank = TAKE_OR(step, cell->step) == cell->step ? rank + 1 : 0;
		if (rank < per_step)
			timeline->cells.items[kept++] = *cell;
	}
	timeline->cells.count = kept;
	index_reset(&timeline->cell_index);
}

static void add_cell(struct timeline *timeline, const struct cell *cell)
{
	size_t most =
		MAX(timeline->scan.limit_bytes / 4 / sizeof(*cell), 4 * timeline->steps.count);

	/* Buckets come in order of time, so nearly all that is cut is of steps that are complete.
	 */
	if (timeline->cells.count >= most)
		keep_heaviest(timeline, most / 2 / timeline->steps.count);

	size_t before = timeline->cells.count;
	uint32_t at = INDEX_ADD(timeline->cell_index, timeline->cells, cell,
				offsetof(struct cell, count));

	if (at != before) {
		timeline->cells.items[at].count += cell->count;
		timeline->cells.items[at].weight += cell->weight;
	}
}

static void end_run(struct timeline *timeline)
{
	const struct bucket *bucket = &timeline->bucket;
	int64_t resolution_s = bucket_resolution_s[bucket->level];
	struct cell cell = { .consumer = timeline->consumer, .step = -1 };

	for (; timeline->run_seconds; timeline->run_seconds &= timeline->run_seconds - 1) {
		int offset = __builtin_ctzll(timeline->run_seconds);
		int64_t time_s = bucket->first_s + offset, step = step_at(timeline, time_s);
		uint64_t count = TAKE_OR(timeline->run[offset].count, 0);
		uint64_t weight = TAKE_OR(timeline->run[offset].weight, 0);
		struct second second = { .time_s =
						 MAX(time_s - time_s % resolution_s,
						     timeline->start_s + step * timeline->step_s) };
		uint32_t at = INDEX_ADD(timeline->second_index, timeline->seconds, &second,
					sizeof(time_s));

		/* Of a coarse bucket, only the average second is known. */
		timeline->seconds.items[at].weight += (double)weight / (double)resolution_s;
		timeline->steps.items[step].count += count;
		timeline->steps.items[step].weight += weight;
		if (step != cell.step && cell.step >= 0) {
			add_cell(timeline, &cell);
			cell.count = cell.weight = 0;
		}
		cell.step = step;
		cell.count += count;
		cell.weight += weight;
	}
	if (cell.step >= 0)
		add_cell(timeline, &cell);
}

static int64_t add_name(struct timeline *timeline, const char *name)
{
	if (interner_memory_bytes(timeline->names) > timeline->scan.limit_bytes / 4 &&
	    interner_find_string(timeline->names, name) == INTERNER_NONE)
		name = MARKER_OMITTED;
	return interner_add_string(timeline->names, name);
}

static struct consumer task_consumer(struct timeline *timeline, uint32_t number)
{
	const struct dictionary *dictionary = timeline->scan.dictionary;
	const struct stored_task *task = &dictionary->tasks.items[number];
	enum timeline_key key = timeline->request->key;
	const char *name = dictionary_text(dictionary, key == TIMELINE_THREAD ? task->comm
									      : task->process_comm);
	struct cgroup_owner owner;

	if (key == TIMELINE_UNIT || key == TIMELINE_CONTAINER) {
		cgroup_parse(dictionary_text(dictionary, task->cgroup), &owner);
		name = key == TIMELINE_UNIT ? owner.unit : owner.container;
	}
	return (struct consumer){
		.name = add_name(timeline, name),
		.pid = key == TIMELINE_PROCESS || key == TIMELINE_THREAD ? (int32_t)task->pid : -1,
		.tid = key == TIMELINE_THREAD ? (int32_t)task->tid : -1,
	};
}

/* The binary of the innermost frame that is code; one past the last if there is none. */
static uint32_t innermost_binary(const struct dictionary *dictionary, uint32_t node)
{
	for (; node >= NODE_FIRST; node = dictionary->nodes.items[node].parent) {
		uint32_t binary =
			dictionary->frames.items[dictionary->nodes.items[node].frame].binary;

		if (dictionary->binaries.items[binary].kind != BINARY_MARKER)
			return binary;
	}
	return dictionary->binaries.count;
}

static struct consumer binary_consumer(struct timeline *timeline, uint32_t binary)
{
	const struct dictionary *dictionary = timeline->scan.dictionary;
	uint32_t path =
		binary < dictionary->binaries.count ? dictionary->binaries.items[binary].path : 0;

	return (struct consumer){
		add_name(timeline, binary_short_name(dictionary_text(dictionary, path))), -1, -1
	};
}

static void add_epoch(struct timeline *timeline)
{
	struct scan *scan = &timeline->scan;
	const struct dictionary *dictionary = scan->dictionary;
	const struct entry *entry = &scan->reader.entry;
	bool by_binary = timeline->request->key == TIMELINE_BINARY;
	size_t count = by_binary ? dictionary->binaries.count + 1 : dictionary->tasks.count;
	AUTO_FREE struct consumer *consumers = xcalloc(count, sizeof(*consumers));
	AUTO_FREE bool *known = xcalloc(count, sizeof(*known));
	size_t bucket = SIZE_MAX;
	uint32_t last = 0;

	while (scan_next(scan)) {
		if (entry->task == TASK_GAP) {
			timeline->steps.items[step_at(timeline, entry->time_s)].lost +=
				entry->count;
			continue;
		}

		uint32_t number =
			by_binary ? innermost_binary(dictionary, entry->node) : entry->task;

		if (number != last || bucket != scan->next) {
			if (!TAKE_OR(known[number], true))
				consumers[number] = by_binary ? binary_consumer(timeline, number)
							      : task_consumer(timeline, number);
			if (bucket != scan->next || memcmp(&timeline->consumer, &consumers[number],
							   sizeof(*consumers)) != 0)
				end_run(timeline);
			timeline->bucket = scan->reader.bucket;
			timeline->consumer = consumers[number];
			bucket = scan->next;
			last = number;
		}

		int64_t offset = entry->time_s - timeline->bucket.first_s;

		timeline->run[offset].count += entry->count;
		timeline->run[offset].weight += entry->weight;
		timeline->run_seconds |= UINT64_C(1) << offset;
	}
	end_run(timeline);
}

static json_object *consumer_to_json(const struct timeline *timeline, const struct cell *cell)
{
	AUTO_FREE char *name = utf8_mend(interner_get(timeline->names, cell->consumer.name, NULL));
	json_object *object = json_object_new_object();

	json_set_string(object, "name", name);
	if (cell->consumer.pid >= 0)
		json_set_int(object, "pid", cell->consumer.pid);
	if (cell->consumer.tid >= 0)
		json_set_int(object, "tid", cell->consumer.tid);
	json_set_int(object, "count", cell->count);
	json_set_int(object, "weight", cell->weight);
	return object;
}

static json_object *steps_to_json(struct timeline *timeline)
{
	json_object *list = json_object_new_array();
	size_t cell = 0;

	ARRAY_FOREACH (second, timeline->seconds) {
		struct step *step = &timeline->steps.items[step_at(timeline, second->time_s)];

		if (second->weight > step->peak.weight ||
		    (second->weight == step->peak.weight && second->time_s < step->peak.time_s))
			step->peak = *second;
	}
	keep_heaviest(timeline, timeline->consumers);
	for (size_t i = 0; i < timeline->steps.count; i++) {
		const struct step *step = &timeline->steps.items[i];
		int64_t start_s = timeline->start_s + (int64_t)i * timeline->step_s;
		json_object *object = json_object_new_object(),
			    *consumers = json_object_new_array_ext(1);

		json_set_int(object, "start_s", start_s);
		json_set_int(object, "count", step->count);
		json_set_int(object, "weight", step->weight);
		json_set_int(object, "lost", step->lost);
		json_set_int(object, "peak_s", MAX(step->peak.time_s, start_s));
		json_set_int(object, "peak_weight", (int64_t)MIN(step->peak.weight, 1e18));
		for (;
		     cell < timeline->cells.count && timeline->cells.items[cell].step == (int64_t)i;
		     cell++)
			json_object_array_add(
				consumers,
				consumer_to_json(timeline, &timeline->cells.items[cell]));
		json_object_object_add(object, "consumers", consumers);
		json_object_array_add(list, object);
	}
	return list;
}

int query_timeline(struct query *query, const struct timeline_request *request, json_object **reply)
{
	CLEANUP(profile_free) struct profile *profile = profile_new();
	CLEANUP(interner_free) struct interner *names = interner_new();
	struct timeline timeline = { .request = request, .names = names };
	struct scan *scan = &timeline.scan;

	scan_begin(scan, query, &request->selection, true, profile);
	scan->with_gaps = true;
	if (!scan->error)
		lay_out_steps(&timeline);
	while (timeline.steps.count && scan_next_epoch(scan)) {
		scan_account(scan, ARRAY_BYTES(timeline.cells) + ARRAY_BYTES(timeline.seconds));
		add_epoch(&timeline);
	}

	int error = scan_end(scan);

	if (!error) {
		*reply = json_object_new_object();
		json_object_object_add(*reply, "coverage", coverage_to_json(&scan->coverage));
		json_set_int(*reply, "step_s", timeline.step_s);
		json_object_object_add(*reply, "steps", steps_to_json(&timeline));
	}
	scan_deinit(scan);
	free(timeline.steps.items);
	free(timeline.cells.items);
	free(timeline.seconds.items);
	index_reset(&timeline.cell_index);
	index_reset(&timeline.second_index);
	return error;
}

#include "daemon/capture/worker.h"

#include <string.h>

#include "daemon/runtime/jit.h"

#define NOTED_MAPPINGS 1024
#define NOTE_AGAIN_NS (60 * NS_PER_S)
#define MAX_KERNEL_FRAMES (STACK_MAX_FRAMES - WALK_MAX_FRAMES)

struct worker {
	const struct workshop *workshop;
	struct rules rules;
	struct kernel_table *kernel;
	struct worker_counters counters;
	int64_t now_ns;

	/* The mappings that the store has been told of lately. */
	struct {
		uint64_t key;
		int64_t time_ns;
	} noted[NOTED_MAPPINGS];

	struct walk_result walk;
	struct frame frames[STACK_MAX_FRAMES];
	char jit_names[WALK_MAX_FRAMES * JIT_NAME_MAX_BYTES];
};

struct worker *worker_new(const struct workshop *workshop)
{
	struct worker *worker = NEW(struct worker);

	worker->workshop = workshop;
	rules_init(&worker->rules, workshop->binaries);
	return worker;
}

void worker_free(struct worker *worker)
{
	rules_deinit(&worker->rules);
	free(worker);
}

void worker_begin(struct worker *worker)
{
	worker->kernel = kernel_table_get(worker->workshop->kernel);
	worker->now_ns = clock_ns(CLOCK_MONOTONIC);
}

void worker_end(struct worker *worker, struct worker_counters *counters)
{
	kernel_table_put(TAKE(worker->kernel));
	for (size_t end = 0; end < END_COUNT; end++)
		counters->ends[end] += worker->counters.ends[end];
	counters->frames += worker->counters.frames;
	counters->rule_misses += TAKE_OR(worker->rules.misses, 0);
	worker->counters = (struct worker_counters){ 0 };
}

static void note_mapping(struct worker *worker, struct mapping *mapping, const struct asker *asker)
{
	uint64_t key =
		(mapping->serial << 22 ^ (uint32_t)asker->pid) * UINT64_C(0x9e3779b97f4a7c15);
	size_t slot = (key >> 32) % NOTED_MAPPINGS;

	if (worker->noted[slot].key == key &&
	    asker->now_ns - worker->noted[slot].time_ns < NOTE_AGAIN_NS)
		return;
	worker->noted[slot].key = key;
	worker->noted[slot].time_ns = asker->now_ns;
	store_add_mapping(worker->workshop->store,
			  &(struct mapping_id){ asker->pid, &mapping->binary->id, mapping->start,
						mapping->end, mapping->offset });
	binaries_touch(worker->workshop->binaries, mapping, asker);
}

static void add_user_frames(struct worker *worker, const struct job *job, struct frame *frames,
			    struct asker *asker)
{
	const struct mapping *noted = NULL;
	char *name = worker->jit_names;

	for (size_t i = 0; i < worker->walk.depth; i++) {
		const struct place *place = &worker->walk.places[i];

		if (place->state == MAPPING_JIT) {
			if (!jit_process_frame(job->space->jit, asker->tid, place->address,
					       job->sample.time_ns, &frames[i], name))
				asker->should_wait = true;
			name += frames[i].name ? strlen(name) + 1 : 0;
		} else if (place->state != MAPPING_BINARY) {
			frames[i] = (struct frame){ &place->mapping->unread, place->address };
		} else {
			frames[i] = (struct frame){ &place->mapping->binary->id, place->address };
			if (place->mapping != noted)
				note_mapping(worker, place->mapping, asker);
			noted = place->mapping;
		}
	}
}

bool worker_run(struct worker *worker, const struct job *job, bool may_wait)
{
	const struct sample *sample = &job->sample;
	struct asker asker = { sample->pid, sample->tid, .now_ns = worker->now_ns };
	size_t depth = MIN(sample->kernel_depth, MAX_KERNEL_FRAMES);
	enum walk_end end = job->end;

	for (size_t i = 0; i < depth; i++) {
		if (!kernel_table_frame(worker->kernel, sample->kernel_chain[i] - (i > 0),
					sample->time_ns, &worker->frames[i]))
			asker.should_wait = true;
	}
	/* If the kernel's part was cut short, the user's part would not follow on from it. */
	if (depth >= MIN(worker->workshop->max_kernel_depth, MAX_KERNEL_FRAMES)) {
		end = END_TOO_DEEP;
	} else if (job->space) {
		memcpy(asker.relatives, job->space->relatives, sizeof(asker.relatives));
		walk_user(&worker->rules, &sample->user, job->space, &asker, &worker->walk);
		add_user_frames(worker, job, worker->frames + depth, &asker);
		depth += worker->walk.depth;
		end = worker->walk.end;
		if (worker->walk.stack_top > job->space->stack_top && sample->pid == sample->tid)
			job->space->stack_top = worker->walk.stack_top;
	}
	if (asker.should_wait && may_wait)
		return false;
	if (!depth && end == END_ROOT)
		end = END_NO_MAPPING;

	const struct channel *channel = job->channel;
	struct stack stack = { &channel->series,
			       &job->task->task,
			       job->realtime_ns,
			       sample->count,
			       sample->weight,
			       end != END_ROOT,
			       depth,
			       worker->frames };

	if (channel->unwound)
		channel->unwound(channel->context, &stack, sample->cookie);
	else
		store_add(worker->workshop->store, &stack);
	worker->counters.ends[end] += !channel->series.recording;
	worker->counters.frames += depth;
	return true;
}

#include "daemon/record/sites.h"

#include <string.h>
#include <uthash.h>
#include <xxhash.h>

#include "common/interner.h"

#define MAX_FRAME_BYTES (12 * MIB)
#define MAX_NAME_BYTES (8 * MIB)
#define MAX_NAMED_FRAMES 64

struct site {
	uint64_t cookie;
	struct sites *sites;
	unsigned references;  /* one is the unwinder's, until the stack has come */
	struct tally owed[2]; /* by `stackless` */
	char *kernel_names;
	bool is_unwound, is_lost, truncated, names_reach_root;
	struct task task;
	struct frame *frames; /* the first is free for a marker */
	size_t depth;
	UT_hash_handle hh;
};

struct sites {
	struct series series;
	stack_sink *sink;
	void *context;
	struct site *awaited; /* by cookie, oldest first */
	uint64_t next_cookie, lost;
	struct interner *copies; /* of strings and binaries, which outlive their processes here */
	size_t frame_bytes;
};

static const struct binary_id marker_binary = { UINT64_C(0x6f66662d637075), BINARY_MARKER,
						.path = "" };
static const struct binary_id kernel_binary = { UINT64_C(0x6b65726e656c), BINARY_KERNEL,
						.path = "[kernel]" };

struct sites *sites_new(const struct series *series, stack_sink *sink, void *context)
{
	struct sites *sites = NEW(struct sites);

	*sites = (struct sites){ *series, sink, context, .next_cookie = 1,
				 .copies = interner_new() };
	return sites;
}

void sites_free(struct sites *sites)
{
	sites_give_up(sites, UINT64_MAX);
	interner_free(sites->copies);
	free(sites);
}

struct site *site_new(struct sites *sites)
{
	struct site *site = NEW(struct site);

	*site = (struct site){ sites->next_cookie++, sites, .references = 2 };
	HASH_ADD(hh, sites->awaited, cookie, sizeof(site->cookie), site);
	return site;
}

struct site *site_get(struct site *site)
{
	if (site)
		site->references++;
	return site;
}

void site_put(struct site *site)
{
	if (!site || --site->references)
		return;
	site->sites->frame_bytes -= site->depth * sizeof(*site->frames);
	free(site->kernel_names);
	free(site->frames);
	free(site);
}

uint64_t site_cookie(const struct site *site)
{
	return site->cookie;
}

uint64_t sites_next_cookie(const struct sites *sites)
{
	return sites->next_cookie;
}

void site_set_kernel_names(struct site *site, const char *names, bool reach_root)
{
	site->names_reach_root = reach_root;
	site->kernel_names = xstrdup(names);
}

static struct frame named_frame(const struct binary_id *binary, const char *name)
{
	return (struct frame){ binary, XXH3_64bits(name, strlen(name)), name };
}

static void emit(struct site *site, bool stackless, const char *marker, uint64_t count,
		 uint64_t weight)
{
	if (!weight)
		return;
	if (marker)
		site->frames[0] = named_frame(&marker_binary, marker);
	site->sites->sink(site->sites->context,
			  &(struct stack){ .series = &site->sites->series,
					   .task = &site->task,
					   .time_ns = clock_ns(CLOCK_REALTIME),
					   .count = count,
					   .weight = weight,
					   .truncated = stackless || site->truncated,
					   .depth = (stackless ? 0 : site->depth) + !!marker,
					   .frames = site->frames + !marker });
}

void site_charge(struct site *site, struct tally tally, bool stackless)
{
	if (site->is_lost) {
		site->sites->lost += tally.count;
	} else if (!site->is_unwound) {
		site->owed[stackless].count += tally.count;
		site->owed[stackless].sleeping_ns += tally.sleeping_ns;
		site->owed[stackless].runnable_ns += tally.runnable_ns;
	} else if (site->sites->series.unit == UNIT_BLOCKED) {
		emit(site, stackless, MARKER_SLEEPING, tally.count, tally.sleeping_ns);
		/* A sleep and the wait for a CPU after it are one wait. */
		emit(site, stackless, MARKER_RUNNABLE, tally.sleeping_ns ? 0 : tally.count,
		     tally.runnable_ns);
	} else {
		emit(site, stackless, NULL, tally.count, tally.count);
	}
}

static const struct binary_id *copy_binary(struct sites *sites, const struct binary_id *binary)
{
	struct binary_id copy;

	memset(&copy, 0, sizeof(copy));
	copy.key = binary->key;
	copy.kind = binary->kind;
	memcpy(copy.build_id, binary->build_id, strlen(binary->build_id));
	copy.path = binary->path ? interner_string(sites->copies, binary->path) : NULL;
	copy.text_address = binary->text_address;
	copy.text_bytes = binary->text_bytes;
	copy.text_offset = binary->text_offset;
	return interner_get(sites->copies, interner_add(sites->copies, &copy, sizeof(copy)), NULL);
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* How many of the innermost frames are those of the tracing itself. */
static size_t count_tracing_frames(const struct stack *stack)
{
	size_t count = 0;

	for (size_t i = 0; i < MIN(stack->depth, 8); i++) {
		const char *name = stack->frames[i].name;

		if (stack->frames[i].binary->kind != BINARY_KERNEL)
			break;
		if (starts_with(name, "bpf_trace_run") || starts_with(name, "__bpf_trace_") ||
		    starts_with(name, "__traceiter_") || starts_with(name, "perf_trace_"))
			count = i + 1;
	}
	return count < stack->depth ? count : 0;
}

static void copy_frames(struct site *site, const struct stack *stack)
{
	struct sites *sites = site->sites;
	bool has_room = sites->frame_bytes < MAX_FRAME_BYTES &&
			interner_memory_bytes(sites->copies) < MAX_NAME_BYTES;
	size_t depth = has_room ? MIN(stack->depth, STACK_MAX_FRAMES - MAX_NAMED_FRAMES - 1) : 0;
	char *names = has_room ? site->kernel_names : NULL, *name;
	struct frame *frame = site->frames =
		xcalloc(1 + depth + (names ? MAX_NAMED_FRAMES : 0), sizeof(*frame));

	while ((name = strsep(&names, "\n")) && *name && frame - site->frames < MAX_NAMED_FRAMES)
		*++frame = named_frame(&kernel_binary, interner_string(sites->copies, name));
	for (size_t first = count_tracing_frames(stack), i = first; i < depth; i++) {
		const struct frame *from = &stack->frames[i];

		frame++;
		frame->binary = i > first && from->binary == from[-1].binary
					? frame[-1].binary
					: copy_binary(sites, from->binary);
		frame->address = from->address;
		frame->name = from->name ? interner_string(sites->copies, from->name) : NULL;
	}
	site->depth = frame - site->frames;
	site->truncated = (stack->truncated && !site->names_reach_root) || depth < stack->depth ||
			  !site->depth;
	site->frames = xrealloc(site->frames, (1 + site->depth) * sizeof(*frame));
	sites->frame_bytes += site->depth * sizeof(*frame);
}

void sites_unwound(struct sites *sites, const struct stack *stack, uint64_t cookie)
{
	struct site *site;

	HASH_FIND(hh, sites->awaited, &cookie, sizeof(cookie), site);
	if (!site)
		return;
	HASH_DELETE(hh, sites->awaited, site);
	site->task = *stack->task;
	site->task.cgroup = interner_memory_bytes(sites->copies) < 2 * MAX_NAME_BYTES
				    ? interner_string(sites->copies, stack->task->cgroup)
				    : "";
	copy_frames(site, stack);
	site->is_unwound = true;
	site_charge(site, site->owed[false], false);
	site_charge(site, site->owed[true], true);
	site_put(site);
}

void sites_give_up(struct sites *sites, uint64_t before_cookie)
{
	for (struct site *site; (site = sites->awaited) && site->cookie < before_cookie;) {
		HASH_DELETE(hh, sites->awaited, site);
		site->is_lost = true;
		sites->lost += site->owed[false].count + site->owed[true].count;
		site_put(site);
	}
}

uint64_t sites_lost(const struct sites *sites)
{
	return sites->lost;
}

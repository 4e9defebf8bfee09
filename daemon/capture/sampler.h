/*
 * Sampling. One reader thread merges all rings by time, keeps the process table, and queues samples
 * for the unwind workers. Always-on sampling is one source of samples; a recording adds another.
 */
#pragma once

#include "common/json.h"
#include "daemon/capture/sample.h"
#include "daemon/config.h"
#include "daemon/stack.h"

struct sampler;
struct source;
struct store;
struct symbols;

/* False, after logging how to mend it, if the kernel will not let this process sample. */
bool sampler_is_allowed(void);

/* Starts always-on sampling. Logs why and how to mend it when it returns NULL. */
struct sampler *sampler_new(const struct config *config, struct store *store,
			    struct symbols *symbols);

/* Stores what is still in the rings. Other sources must have been removed. */
void sampler_free(struct sampler *sampler);

/* Returns once every sample taken so far is in the store. Any thread but the sampler's own. */
void sampler_sync(struct sampler *sampler);

/* False if the reader has not come round for that long. */
bool sampler_is_alive(struct sampler *sampler, int64_t within_ns);

/* Fills in the sections from "sampling" to "processes". */
void sampler_status(struct sampler *sampler, json_object *status);

/* All may be NULL. All but `unwound` run on the reader, in time order, and must not block. */
struct source_hooks {
	/* Comes with count 1 and the period as its weight. False drops it. */
	bool (*sample)(void *context, struct sample *sample);
	/* Any other record of the source's rings, PERF_RECORD_LOST too. */
	void (*record)(void *context, const struct record_header *record, unsigned cpu,
		       int64_t time_ns);
	/* Every record up to that time has been delivered. */
	void (*drained)(void *context, struct source *source, int64_t time_ns);
	/* Called on a worker instead of store_add(), in any order. */
	void (*unwound)(void *context, const struct stack *stack, uint64_t cookie);
	/* The event of a CPU has been opened and mapped. Under the reader's lock, on any thread. */
	void (*opened)(void *context, unsigned cpu, int fd);
	void *context;
};

struct source_spec {
	/* From source_attr_init(), with the event and its period filled in. */
	struct perf_event_attr attr;
	struct series series;
	size_t ring_bytes;  /* for each CPU; a power of two, 128 KiB at least */
	pid_t pid;	    /* above 0: that task (see attr.inherit), not all that profd samples */
	const char *filter; /* a tracepoint filter, or NULL */
	bool everywhere;    /* not limited to the daemon's cgroup */
	bool counts_own_loss; /* so that lost samples make no gap in the store */
	struct source_hooks hooks;
};

/* Asks for each sample's time, task, cgroup, call chain, registers and, where it is safe, stack. */
void source_attr_init(struct perf_event_attr *attr);

/* Opens the event on every CPU. Returns 0 or the -errno of perf_event_open(2) or mmap(2). */
int sampler_add(struct sampler *sampler, const struct source_spec *spec, struct source **source);

/*
 * Keeps the process table for that task and its descendants too, wherever they are. The source is
 * NULL where the table covers the whole system anyway.
 */
int sampler_follow(struct sampler *sampler, pid_t pid, struct source **source);

/* Takes NULL. Stops the source and frees it, once it is through. No hook is called afterwards. */
void sampler_remove(struct sampler *sampler, struct source *source);

/* An ioctl on each of the source's events, such as PERF_EVENT_IOC_PERIOD. From a reader's hook. */
int source_control(struct source *source, unsigned long request, const void *argument);

/* Queues a sample that came from no ring, with its count and weight set. From a reader's hook. */
void source_inject(struct source *source, const struct sample *sample);

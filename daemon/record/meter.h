/*
 * The kernel's side of a recording of waits or events. BPF programs count everything for each
 * thread, and ask for a stack only as often as that thread's allowance lets them. So totals are
 * exact at any rate, and a storm in one thread does not thin another.
 */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "common/util.h"

/* Waits are classed by their length, and by whether the thread slept or was only preempted. */
#define METER_LENGTHS 6
#define METER_CLASSES (2 * METER_LENGTHS)
#define METER_LENGTH_BOUND_NS(index) (INT64_C(1) << (15 + 3 * (index)))

struct tally {
	uint64_t count, sleeping_ns, runnable_ns;
};

/* A value of the map, and the raw data of each sample. Tallies only grow. Times are monotonic. */
struct meter_thread {
	uint64_t task;	  /* the map's key */
	uint64_t born_ns; /* of this entry, since keys are reused */
	uint64_t serial;  /* how many samples it has sent */
	uint64_t due_ns;  /* when its allowance will be whole again */
	uint64_t level;	  /* the last sample had one chance in 2^level */
	uint64_t muted;	  /* a command before its exec */
	uint64_t exited;
	uint64_t random;
	uint64_t jiffy, jiffy_ns; /* a cheap clock, for events */

	uint64_t out_ns, woke_ns;      /* of the wait that is going on, or 0 */
	uint64_t is_sampled, is_sleep; /* that wait */
	uint64_t latency_ns;	       /* from being woken to running, on average */
	uint64_t sampled_class;	       /* of the last sampled wait that has ended */

	/* The wait that it was in as the recording began. */
	uint64_t is_unseen, first_woke_ns, first_in_ns;

	struct tally sampled, skipped[METER_CLASSES];
};

struct meter_spec {
	const struct perf_event_attr *event; /* a software event or tracepoint; NULL for waits */
	const char *raw_tracepoint;	     /* a cheaper way to the same event, or NULL */
	const char *cgroup;		     /* a folder, or NULL */
	pid_t parent;			     /* above 0: only what this process goes on to run */
	size_t max_threads;
};

struct meter;

/* These return 0 or -errno. */
int meter_new(const struct meter_spec *spec, struct meter **meter);
void meter_free(struct meter *meter);

/* Where samples go: a PERF_COUNT_SW_BPF_OUTPUT event for each CPU. */
int meter_set_output(struct meter *meter, unsigned cpu, int event_fd);
/* For a software event, the events that are to be counted. */
int meter_set_input(struct meter *meter, int event_fd);

/* Each thread may send `burst` samples at once, and one every 2^shift nanoseconds after that. */
int meter_set_allowance(struct meter *meter, unsigned shift, unsigned burst);

int meter_start(struct meter *meter);
void meter_stop(struct meter *meter);

/* Wake-ups are 40% of the cost of timing waits. While they go unwatched, they are estimated. */
int meter_watch_wakeups(struct meter *meter, bool watch);
int meter_read(struct meter *meter, uint64_t task, struct meter_thread *thread);
int meter_walk(struct meter *meter, void (*take)(void *context, const void *thread), void *context);

/* 0 if this process can load BPF programs. */
int meter_probe(void);

/* An event on every CPU, and its rings. Private to the sampler, and used under its lock. */
#pragma once

#include "daemon/capture/intake.h"
#include "daemon/capture/ring.h"
#include "daemon/capture/sampler.h"

/* Where events are opened, and what waits for them. */
struct scope {
	unsigned cpu_count; /* possible ones */
	int cgroup_fd;	    /* -1 for the whole system */
	int all_epoll_fd, urgent_epoll_fd;
};

struct source_cpu {
	struct ring ring;
	int64_t last_ns; /* of its last record */
	uint64_t lost_by_records, lost_reported;
};

struct source {
	struct source_spec spec;
	struct channel channel;
	const struct scope *scope;
	struct intake *intake;
	struct store *store;
	bool is_steady;	      /* its rings fill at a known rate, so a timer can stand in for their
				 wake-ups */
	unsigned loss_factor; /* how many samples a lost one stood for */
	struct source_cpu *cpus;
	uint64_t samples, lost;
	struct source *prev, *next;
};

/* Opens nothing yet. */
struct source *source_new(const struct source_spec *spec, const struct scope *scope,
			  struct intake *intake, struct store *store);
void source_free(struct source *source);

/* Returns 0, -ENODEV if the CPU is offline, or another -errno. */
int source_open_cpu(struct source *source, unsigned cpu);
void source_close_cpu(struct source *source, unsigned cpu);

void source_deliver(struct source *source, unsigned cpu, const struct record_header *record,
		    int64_t time_ns);

/* The ring was found full. Counts what was lost, which a record would tell only after the next. */
void source_overflowed(struct source *source, unsigned cpu, int64_t now_ns);

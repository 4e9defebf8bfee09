/*
 * Turns the meter's readings into charges on sites. The caller locks. Times are monotonic.
 *
 * A sampled wait is charged to its own stack. Waits that were skipped go to a stand-in: a wait of
 * the same thread and class that was picked by chance among them. So each thread's total is exact,
 * and its split among stacks is a fair estimate. What finds no stand-in is charged without a stack.
 */
#pragma once

#include "daemon/record/blocked.h"
#include "daemon/record/sites.h"

struct ledger {
	struct sites *sites;
	bool counts_waits;
	int64_t start_ns;
	bool is_enlisting; /* threads that were there at the start are still being added */

	uint64_t samples, thinned;
	uint64_t busiest;	  /* the most that one thread skipped between the last two sweeps */
	struct account *accounts; /* by task */
	struct sleeper *sleepers; /* by tid */
};

/* A sleep that is going on and was skipped, whose stack /proc could tell. */
struct open_wait {
	uint64_t task;
	int64_t out_ns;
	pid_t pid, tid;
};

/* A reading that came as a sample. Returns the site that wants its stack, or NULL. */
struct site *ledger_sample(struct ledger *ledger, const struct meter_thread *reading, pid_t pid,
			   pid_t tid);

/* A reading from the map, taken after read_ns. True if it has filled in `wait`. */
bool ledger_reading(struct ledger *ledger, const struct meter_thread *reading, int64_t read_ns,
		    struct open_wait *wait);

/* Closes the accounts of threads that the map no longer had at read_ns. */
void ledger_sweep(struct ledger *ledger, int64_t read_ns);

/* These return the site that wants the stack of `blocked`, or NULL. */
struct site *ledger_explain(struct ledger *ledger, const struct open_wait *wait,
			    const struct blocked *blocked);
struct site *ledger_enlist(struct ledger *ledger, const struct blocked *blocked);

/* The enlisted threads that have not been heard of, as waits without a task. Free the result. */
struct open_wait *ledger_silent(const struct ledger *ledger, size_t *count);

/* The end: a last reading, then what has become of a silent thread, then all that is left. */
void ledger_end_wait(struct ledger *ledger, const struct meter_thread *reading, int64_t end_ns);
void ledger_end_silent(struct ledger *ledger, const struct blocked *blocked, int64_t end_ns);
void ledger_close(struct ledger *ledger);

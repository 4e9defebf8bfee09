/* The queue of work on binaries, and the threads that exist while there is some. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/json.h"
#include "daemon/symbols/files.h"

enum job_kind {
	JOB_OFFER,   /* read a file that a process maps */
	JOB_KEEP,    /* save the places of its sampled addresses, before it goes */
	JOB_REFRESH, /* for a query: look for better files, and find places */
	JOB_FETCH,   /* ask debuginfod */
	JOB_SAVE,    /* write the names that symbols_add() was given */
};

struct job {
	enum job_kind kind;
	struct binary_id binary;
	struct file *file, *root;
	char *unwind_source, *unwind_advice;
	uint64_t *addresses;
	size_t count;
	bool only_if_moved; /* skip it if the host has the file at its path */
	int64_t created_ns, not_before_ns;
	bool running;
	struct job *prev, *next;
};

struct jobs {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	void (*run)(void *context, struct job *job);
	void (*rest)(void *context); /* called when nothing is left to do for now */
	void *context;
	struct job *queue;
	unsigned count, threads, sleeping;
	bool closing, stopped;
	uint64_t done, dropped;
};

/* Takes references to the files, which may be NULL. */
struct job *job_new(enum job_kind kind, const struct binary_id *binary, struct file *file,
		    struct file *root);

/* Set run, rest and context first. */
void jobs_init(struct jobs *jobs);

/* Takes the job over. It is dropped if the queue is full. */
void jobs_add(struct jobs *jobs, struct job *job);

/* Waits until a binary has no job of that kind. False if the time ran out or it was cancelled. */
bool jobs_wait(struct jobs *jobs, enum job_kind kind, uint64_t key, int64_t deadline_ns,
	       const atomic_bool *cancelled);

/* When the oldest job of that kind was made, or 0 if there is none. */
int64_t jobs_oldest_ns(struct jobs *jobs, enum job_kind kind);

/* Runs what is waiting for its time now, and waits for all but downloads. */
void jobs_drain(struct jobs *jobs, int64_t timeout_ns);

/* Drops what has not begun and waits for the rest. */
void jobs_deinit(struct jobs *jobs);

void jobs_status(struct jobs *jobs, json_object *section);

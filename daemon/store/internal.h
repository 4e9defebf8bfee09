/* What the files of the store share. */
#pragma once

#include <pthread.h>

#include "daemon/store/backlog.h"
#include "daemon/store/database.h"
#include "daemon/store/store.h"

/* From the taking of a sample, so that its time in the rings and the queue counts too. */
#define SAVE_DELAY_NS (4 * NS_PER_S)

struct store {
	const struct config *config;
	char *path;    /* of the database */
	int folder_fd; /* holds the lock on the state folder */
	int64_t run;   /* tells this run's sequence numbers and epochs from those of others */
	pthread_t thread;

	/* The writer's own. */
	struct database *database;
	unsigned generation;  /* counts the database files that this run has had */
	int64_t age_offset_s; /* the store's clock minus CLOCK_BOOTTIME */

	/* Guards the rest. It is never held while the disk is used. */
	pthread_mutex_t lock;
	pthread_cond_t round_done;
	int timer_fd;	  /* the writer sleeps on it, so that setting its alarm does not wake it */
	int64_t alarm_ns; /* CLOCK_MONOTONIC; 0 while the writer is awake */
	struct backlog backlog;
	int64_t save_due_ns; /* CLOCK_MONOTONIC; 0 if there is nothing to save */
	int64_t saved_sequence;
	uint64_t rounds_asked, rounds_done;
	bool stopping;

	bool readable; /* the database is open and not known to be damaged */
	bool damaged;
	unsigned readers;
	struct database *spare_reader;

	int error;	    /* why the last round failed */
	unsigned set_aside; /* damaged files */
	uint64_t commits, evicted;
};

/* Opens the database and starts the thread. Logs why when it returns -errno. */
int writer_start(struct store *store);
void writer_stop(struct store *store);

/* Has it look for work by that time, on CLOCK_MONOTONIC; 0 is at once. Needs the lock. */
void writer_wake(struct store *store, int64_t time_ns);

/* The sizes of the files in the state folder. */
struct folder_usage {
	int64_t total_bytes;
	int64_t names_bytes;
	int64_t other_bytes; /* neither profiles nor names: files that were set aside */
};

struct folder_usage folder_usage(const struct store *store);

/* Creates the folder and returns a descriptor that holds its lock. Logs why when it returns -1. */
int folder_lock(const char *path);

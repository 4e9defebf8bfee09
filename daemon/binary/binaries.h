/*
 * The binaries that are being sampled. Any thread may call, and no call blocks: what is not in
 * memory is fetched by an errand, and the asker is told whether to come back for it.
 */
#pragma once

#include "common/json.h"
#include "daemon/binary/binary.h"
#include "daemon/binary/mapping.h"
#include "daemon/binary/origin.h"
#include "daemon/config.h"

/* How long after its start a fetch is still worth waiting for. */
#define FETCH_PATIENCE_NS (3 * NS_PER_S)

/* Who needs something, and whether they got it. */
struct asker {
	pid_t pid, tid, relatives[ORIGIN_RELATIVES];
	unsigned word_bytes;
	int64_t now_ns;	   /* CLOCK_MONOTONIC */
	bool should_wait;  /* set when something is on its way */
	bool went_without; /* set when something was not to be had, but may be another time */
};

struct binary_sighting {
	const struct binary_id *binary;
	const struct origin *origin;
	int fd, root_fd;
	const char *unwind_source, *unwind_advice;
};

/* `sighted` is called on an errand for each file that holds a binary, and again now and then. */
struct binaries *
binaries_new(const struct config *config, size_t limit_bytes,
	     void (*sighted)(void *context, const struct binary_sighting *sighting), void *context);

/* Call it when all errands have ended and all mappings are put back. */
void binaries_free(struct binaries *binaries);

/* Starts to find the mapping's binary if need be, and returns the mapping's state. */
enum mapping_state binaries_resolve(struct binaries *binaries, struct mapping *mapping,
				    struct asker *asker);

/* The rest take a mapping in the state MAPPING_BINARY. */

/* Says that the mapping is still being sampled. Call it about once a minute. */
void binaries_touch(struct binaries *binaries, struct mapping *mapping, const struct asker *asker);

/* A reference to put back, or NULL. */
struct contents *binaries_contents(struct binaries *binaries, struct mapping *mapping,
				   struct asker *asker);

/* These live as long as `contents`. NULL if they are not to be had. */
const struct tables *binaries_debug_tables(struct binaries *binaries, struct mapping *mapping,
					   struct contents *contents, struct asker *asker);
const struct code_chunk *binaries_code(struct binaries *binaries, struct mapping *mapping,
				       struct contents *contents, uint64_t offset,
				       struct asker *asker);

/* Frees what has lain unused. Call it every few seconds. */
void binaries_sweep(struct binaries *binaries, int64_t now_ns);

/* Fills in the "binaries" section. */
void binaries_status(struct binaries *binaries, json_object *status);

/* History: stacks, deduplicated and counted per second, in SQLite. Any thread may call. */
#pragma once

#include "common/json.h"
#include "daemon/config.h"
#include "daemon/stack.h"

struct store;

/* Creates and locks the state folder and starts the writer. Logs why when it returns NULL. */
struct store *store_open(const struct config *config);

/* For tests, which supply CLOCK_REALTIME and CLOCK_BOOTTIME to make days pass. */
struct store *store_open_with_clock(const struct config *config, int64_t (*clock)(clockid_t));

/* Saves what it holds. */
void store_close(struct store *store);

/* These copy what they need and never wait for the disk. */
void store_add(struct store *store, const struct stack *stack);
void store_add_mapping(struct store *store, const struct mapping_id *mapping);
void store_add_gap(struct store *store, const struct series *series, int64_t time_ns, uint64_t lost,
		   uint64_t thinned);

/* Waits until the writer has saved, rolled up and pruned. Returns 0, or why it could not. */
int store_flush(struct store *store);

/* Saves, and leaves the folder to the next daemon, but frees nothing. */
void store_abandon(struct store *store);

const struct config *store_config(const struct store *store);
int64_t store_now_s(const struct store *store);

/* The CPU time that the writer has used, which counts against the budget. */
int64_t store_cpu_ns(struct store *store);

/* For the names layer, which keeps nothing of binaries that the store has dropped. May block. */
bool store_has_binary(struct store *store, uint64_t key);

/* A binary's sampled addresses, ascending, unsaved ones too. Free the result. May block. */
uint64_t *store_addresses(struct store *store, uint64_t key, size_t *count);

/* Fills in the "store" section. */
void store_status(struct store *store, json_object *status);

/* Names for the addresses in ELF files: a layer over the store that improves with time. */
#pragma once

#include <stdatomic.h>

#include "daemon/binary/origin.h"
#include "daemon/store/store.h"

struct symbols;

/* Call it before anything else in main(). In the helper process it never returns. */
void symbols_helper_main(int argc, char **argv);

/* Logs why when it returns NULL. */
struct symbols *symbols_open(const struct config *config, struct store *store);

/* Finishes what was offered, within a few seconds. */
void symbols_close(struct symbols *symbols);

struct symbols_offer {
	const struct binary_id *binary;
	const struct origin *origin; /* a way back to the file while its process lives */
	int fd;			     /* the file; a memfd for the vDSO */
	int root_fd;		     /* O_PATH, the process's root; -1 if it has gone */
	const char *unwind_source;   /* ".eh_frame", ".debug_frame", ... or "" */
	const char *unwind_advice;   /* what would give whole stacks, or "" */
};

/*
 * A sampled process maps this file. It comes for each file that holds the binary, and again now
 * and then. Never waits; the descriptors stay the caller's, and copies are closed within 10 s.
 */
void symbols_offer(struct symbols *symbols, const struct symbols_offer *offer);

struct symbol_name {
	const char *name; /* demangled */
	const char *file; /* or NULL */
	uint32_t line;
};

struct symbols_lookup {
	const struct binary_id *binary; /* BINARY_ELF or BINARY_JIT */
	const uint64_t *addresses;	/* ascending */
	size_t count;
	bool inlined, lines;
	int64_t deadline_ns; /* CLOCK_MONOTONIC; after it, only stored names are used */
	const atomic_bool *cancelled;
	/* Not called for an address without a name. names[0] is the function, then what it inlined.
	 */
	void (*found)(void *context, size_t index, const struct symbol_name *names, size_t depth);
	void *context;
};

/* For query threads. Waits for files that were offered but are not read yet. */
void symbols_lookup(struct symbols *symbols, const struct symbols_lookup *lookup);

/* Stores a name that was learnt after its frame was: a JIT map that is written late. */
void symbols_add(struct symbols *symbols, const struct binary_id *binary, uint64_t address,
		 const char *name);

/* Adds "names_source", "unwind_source" and "advice" to an entry of the Binaries reply. */
void symbols_describe(struct symbols *symbols, const struct binary_id *binary, bool unnamed,
		      bool truncated, json_object *entry);

/* The CPU time of helpers that RUSAGE_CHILDREN does not cover yet. */
int64_t symbols_cpu_ns(struct symbols *symbols);

/* Fills in the "symbols" section. */
void symbols_status(struct symbols *symbols, json_object *status);

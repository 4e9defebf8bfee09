/*
 * What passes between the daemon and a helper, over a socket made for one task: a request with
 * its descriptors, its payload, then records. The last record says how the task ended.
 */
#pragma once

#include "common/util.h"

#define HELPER_ARGUMENT "--symbol-helper"
#define HELPER_MAX_FDS 2
#define RECORD_MAX_BYTES (256 * KIB)
#define COPY_BLOCK_BYTES (128 * KIB)

enum helper_task {
	TASK_SYMBOLS,  /* a file to chunks (chunk.h); the result is SOURCE_ flags */
	TASK_PLACES,   /* a file, its dwz file if any, and addresses to places */
	TASK_COPY,     /* a file to the zstd blocks of it that TASK_PLACES reads, by offset */
	TASK_DEMANGLE, /* names, each ended by NUL, to readable ones by index */
	TASK_FETCH,    /* a URL to its content; the result is the HTTP status */
};

/* These are stored. */
enum {
	SOURCE_SYMTAB = 1,
	SOURCE_DYNSYM = 2,
	SOURCE_DEBUGDATA = 4,
	SOURCE_GO = 8,
};

struct helper_request {
	enum helper_task task;
	uint32_t seconds; /* on the clock; the helper ends by itself after that */
	uint32_t payload_bytes;
	uint32_t background; /* nobody is waiting: run at a low priority */
	uint32_t unbuffered; /* send each record at once */
	uint32_t fd_count;
	/* The first file, as it was when it was checked. It must still be so at the end. */
	uint64_t file_bytes;
	int64_t file_written_ns;
};

struct record_header {
	uint32_t is_last; /* then `address` is the result, and the bytes say what failed */
	uint32_t bytes;
	uint64_t address;
};

/*
 * A place is what DWARF says of an address: for the function, then for each one inlined into the
 * one before, a line (LEB128), a name and a file, each ended by NUL. It is empty if DWARF is
 * silent.
 */
#define PLACE_MAX_DEPTH 128

/* Returns 0 or -errno, and never waits. */
int wire_send(int socket, const void *data, size_t bytes, const int *fds, size_t fd_count);

/* Fills fds, with -1 for those that did not come. False unless exactly that many bytes came. */
bool wire_receive(int socket, void *data, size_t bytes, int fds[HELPER_MAX_FDS]);

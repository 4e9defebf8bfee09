/* Opens the file that a process really mapped. All calls may block for good: use an errand. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define ORIGIN_RELATIVES 3

struct origin {
	pid_t pid, tid;
	pid_t relatives[ORIGIN_RELATIVES]; /* ancestors, whose root may outlive the process */
	uint64_t start, end;
	uint64_t device, inode;
	int64_t mapped_ns; /* CLOCK_REALTIME, when the file is known to have been mapped */
	const char *path;
};

/* A readable descriptor of that very file, or -errno. */
int origin_open(const struct origin *origin);

/* An O_PATH descriptor of the process's root, or else of a living relative's, or -errno. */
int origin_open_root(const struct origin *origin);

/*
 * Opens a regular file for reading, with root_fd as "/". It cannot leave that root, and opens no
 * FIFO, device or file of /proc or /sys. `resolve` takes more RESOLVE_ flags of openat2(2).
 */
int open_regular(int root_fd, const char *path, uint64_t resolve);

/* What a helper gives up. Each function returns 0 or -errno. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* 64-bit systems have no need of the wider calls. */
#ifndef SYS_mmap2
#define SYS_mmap2 SYS_mmap
#define SYS_fstat64 SYS_fstat
#endif

/* The user, if it is root, and all capabilities. */
int sandbox_drop_privileges(void);

/* Sets limits on time and memory. */
int sandbox_limit(unsigned seconds, bool background);

/* Leaves only memory, reading the open descriptors, and writing to that one. */
int sandbox_seal(int output_fd);

/* The C library's fstat() uses a call that also takes paths, which the seal refuses. */
int sandbox_fstat(int fd, struct stat *file);

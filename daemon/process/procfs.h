/* What /proc says of a process. */
#pragma once

#include "daemon/process/space.h"

/* These take no lock that a process can hold for long. False if the thread has gone. */
bool procfs_comm(pid_t pid, pid_t tid, char comm[16]);
bool procfs_status(pid_t pid, pid_t tid, uid_t *uid, pid_t *parent);

/* The path in the unified hierarchy, or NULL. Free it. */
char *procfs_cgroup(pid_t pid, pid_t tid);

/* The executable mappings. It may block for good: use an errand. */
void procfs_regions(pid_t pid, pid_t tid, struct regions *regions);

/* One line of a maps file, without its newline. NULL unless it is executable. */
struct mapping *procfs_parse_mapping(const char *line, int64_t mapped_ns);

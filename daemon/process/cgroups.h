/* Turns the cgroup IDs in samples into paths. For the reader alone. */
#pragma once

#include "common/util.h"

struct cgroups *cgroups_new(void);
void cgroups_free(struct cgroups *cgroups);

/* A PERF_RECORD_CGROUP, which names a cgroup that may be gone before its samples are read. */
void cgroups_note(struct cgroups *cgroups, uint64_t id, const char *path);

/* NULL if the ID does not tell. The path lives until the next call. */
const char *cgroups_path(struct cgroups *cgroups, uint64_t id);

/* What a cgroup's path says about the service or container in it. */
#pragma once

#include <stdbool.h>

/* Each is "" if the path does not tell. */
struct cgroup_owner {
	char unit[256];	     /* redis.service */
	char container[256]; /* a 64-digit ID; a name for LXC and systemd-nspawn */
	char pod[37];	     /* the UID of a Kubernetes pod */
};

void cgroup_parse(const char *path, struct cgroup_owner *owner);

/* Whether the path lies in that unit or slice, at any depth. ".service" may be left out. */
bool cgroup_in_unit(const char *path, const char *unit);

/* Whether the path is that cgroup or below it. Slashes at the ends do not matter. */
bool cgroup_below(const char *path, const char *ancestor);

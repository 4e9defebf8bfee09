/* The listening socket, and who may use it. */
#pragma once

#include <sys/socket.h>
#include <sys/stat.h>

#include "common/util.h"

struct listener {
	int fd;
	gid_t group;	   /* profd, or -1 where there is none */
	const char *path;  /* NULL if the socket is systemd's */
	struct stat bound; /* the file at that path */
};

/* Borrows the path. Logs why when it returns false. */
bool listener_init(struct listener *listener, const char *path);
void listener_deinit(struct listener *listener);

/* Whether the peer of an accepted connection is let in. */
bool listener_admits(const struct listener *listener, int fd, struct ucred *peer);

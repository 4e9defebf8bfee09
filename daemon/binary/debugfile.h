/* Finds a binary's separate debug file. May block for good: use an errand. */
#pragma once

#include "daemon/config.h"
#include "daemon/stack.h"

/*
 * Looks in the places that gdb documents, on the host and under root_fd. Either descriptor may be
 * -1. Returns a descriptor of a file whose build ID or CRC matches, or -ENOENT.
 */
int debugfile_open(const struct config *config, const struct binary_id *binary, int fd,
		   int root_fd);

/* Finds a binary's separate debug file. May block for good: use an errand. */
#pragma once

#include "daemon/binary/debugfile_facts.h"
#include "daemon/config.h"
#include "daemon/stack.h"

/*
 * Looks in the places that gdb documents, on the host and under root_fd. Either descriptor may be
 * -1. Returns a descriptor of a file whose build ID or CRC matches, or -ENOENT.
 */
int debugfile_open(const struct config *config, const struct binary_id *binary, int fd,
		   int root_fd);

struct debugfile_search {
	char *const *debug_dirs;
	size_t debug_dir_count;
	const char *path;     /* the binary's */
	const char *build_id; /* or "" */
	const char *link;     /* .gnu_debuglink or .gnu_debugaltlink, or "" */
	uint32_t link_crc;
	bool is_alt; /* for the file that dwz shares between debug files */
	/* A file with this stamp is known to match. It gives -EEXIST and is not opened. */
	uint64_t known_stamp;
};

/* In the host's debug folders, which only the administrator controls. */
int debugfile_find_installed(const struct debugfile_search *search, struct file_facts *facts);

/* Where a profiled process has a say: under root_fd, and beside the binary there and on the host.
 */
int debugfile_find_nearby(const struct debugfile_search *search, int root_fd,
			  struct file_facts *facts);

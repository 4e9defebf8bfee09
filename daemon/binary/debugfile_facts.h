/* What an ELF file says of its identity and debug data. Reading may block: use an errand. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "daemon/stack.h"

struct file_facts {
	char build_id[2 * BUILD_ID_MAX_BYTES + 1];
	char link[NAME_MAX + 1]; /* .gnu_debuglink; never has a slash */
	uint32_t link_crc;
	char alt_link[PATH_MAX]; /* .gnu_debugaltlink: the file that dwz moved shared DWARF to */
	char alt_build_id[2 * BUILD_ID_MAX_BYTES + 1];
	uint64_t symbol_bytes; /* of .symtab and .gnu_debugdata */
	uint64_t dwarf_bytes;  /* of the sections that lines and inlined functions come from */
	bool has_dwarf, has_debug_frame;
	uint64_t stamp; /* file_stamp() */
	uint64_t bytes;
	int64_t written_ns;
};

/* Reads a bounded number of headers and no table. Returns 0, or -ENOEXEC if it is not whole. */
int file_facts_read(struct file_facts *facts, int fd);

/* Differs once the file has been replaced or changed in any way. Never 0. */
uint64_t file_stamp(const struct stat *file);

static inline int64_t file_written_ns(int64_t seconds, int64_t ns)
{
	return (int64_t)((uint64_t)seconds * NS_PER_S + ns);
}

/* Whether lines or inlined functions may need the section of that name. */
bool section_holds_places(const char *name);

/* An ELF file's identity and segments. Reads the file, so it may block for good. */
#pragma once

#include <libelf.h>

#include "daemon/stack.h"

#define LAYOUT_MAX_SEGMENTS 16

struct segment {
	uint64_t address, offset, bytes;
	bool executable;
};

struct layout {
	uint16_t machine;
	uint8_t word_bytes;
	bool has_sections; /* and they are few enough to hand the file to libelf */
	uint64_t entry, file_bytes;
	struct segment segments[LAYOUT_MAX_SEGMENTS];
	unsigned segment_count;
	struct segment eh_frame_hdr, exidx; /* zeros if absent */
	char build_id[2 * BUILD_ID_MAX_BYTES + 1];
};

/* Returns 0, -ENOEXEC if it is no little-endian ELF file, or another -errno. */
int layout_read(struct layout *layout, int fd);

/* The segment that holds that address, or NULL. */
const struct segment *layout_segment(const struct layout *layout, uint64_t address);

/* The address of the code at that file offset. */
bool layout_address(const struct layout *layout, uint64_t offset, uint64_t *address);

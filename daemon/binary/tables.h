/*
 * A binary's unwind tables, copied into memory: a mapped or open file would keep its mount busy and
 * could be truncated under us. Loading may block for good. Once loaded they do not change.
 */
#pragma once

#include "daemon/binary/exidx.h"
#include "daemon/binary/fde.h"
#include "daemon/binary/layout.h"

#define TABLE_MAX_BYTES (128 * MIB)

/* From `start` to the next row's, Go's stack pointer is frame_bytes below its value on entry. */
struct go_row {
	uint32_t start; /* less tables->base */
	uint32_t frame_bytes : 27;
	uint32_t is_injected : 1; /* a signal handler faked the call of it */
	uint32_t is_known : 1, is_root : 1, writes_sp : 1;
	uint32_t starts_stack : 1; /* what it calls runs on a stack that leads nowhere */
};

struct tables {
	uint64_t base; /* the lowest address of the binary */
	struct fde_index eh_frame, debug_frame;
	struct exidx exidx;
	ARRAY(struct go_row) go_rows;
};

/* Takes whichever tables the file has and that are sound. */
void tables_load(struct tables *tables, const struct layout *layout, int fd);

/* The same for a separate debug file of the binary with that layout. */
void tables_load_debug(struct tables *tables, const struct layout *layout, int fd);

void tables_deinit(struct tables *tables);
size_t tables_bytes(const struct tables *tables);

/* Where the tables came from, and what would give more; "" for nothing. */
const char *tables_source(const struct tables *tables);
const char *tables_advice(const struct tables *tables, const struct layout *layout);

/* NULL if it is not Go code. Otherwise the next row ends its range. */
const struct go_row *tables_go_row(const struct tables *tables, uint64_t address);

/* Cuts the CFI program of one address out of an entry, in a form that is safe to give to libdw. */
#pragma once

#include "daemon/binary/fde.h"

#define ROW_MAX_BYTES 4096

struct row {
	uint64_t start, end; /* the addresses that share it */
	size_t bytes;
	uint8_t program[ROW_MAX_BYTES];
};

/* False if the entry is malformed. Adds the bytes that it read to *effort. */
bool row_extract(struct row *row, const struct fde *fde, uint64_t address, int64_t *effort);

/* Whether the entry follows its function into an epilogue, or has nothing to follow. */
enum row_coverage {
	ROWS_EMPTY,
	ROWS_PROLOGUE,
	ROWS_EPILOGUE,
} row_coverage(const struct fde *fde, int64_t *effort);

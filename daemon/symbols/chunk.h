/*
 * A stored symbol table is a row of chunks, each a zstd frame of ranges that ascend and never
 * overlap. Decompressed: the count, then each range's gap and size (LEB128), then the names.
 */
#pragma once

#include <zstd.h>

#include "common/cursor.h"
#include "common/util.h"

#define NAME_MAX_BYTES (16 * KIB) /* a longer name is cut and ends in "..." */
#define CHUNK_MAX_BYTES (96 * KIB)

struct range {
	uint64_t start, end;
	const char *name;
};

struct buffer {
	uint8_t *items;
	size_t count, capacity;
};

void buffer_add(struct buffer *buffer, const void *data, size_t bytes);
void buffer_add_uleb(struct buffer *buffer, uint64_t value);
/* Adds a name and a NUL. */
void buffer_add_name(struct buffer *buffer, const char *name, size_t length);

/* Takes a piece of a result. For a chunk, the address is the last that it covers. */
typedef void emit_fn(uint64_t address, const void *data, size_t bytes);

/* Starts as zeros but for `emit`. */
struct chunk_writer {
	emit_fn *emit;
	ZSTD_CCtx *zstd;
	struct buffer numbers, names;
	uint64_t count, end;
};

void chunk_writer_add(struct chunk_writer *writer, uint64_t start, uint64_t end, const char *name,
		      size_t name_length);
void chunk_writer_finish(struct chunk_writer *writer);

/* Starts as zeros. */
struct chunk_reader {
	ZSTD_DCtx *zstd;
	uint8_t *bytes;
	struct cursor numbers, names;
	uint64_t left;
	struct range range;
};

/* False if the bytes are no chunk. */
bool chunk_reader_load(struct chunk_reader *reader, const void *data, size_t bytes);

/* The name at an address, or NULL. Addresses must ascend; it lasts until the next load. */
const char *chunk_reader_find(struct chunk_reader *reader, uint64_t address);
void chunk_reader_deinit(struct chunk_reader *reader);

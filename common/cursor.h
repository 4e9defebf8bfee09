/*
 * The one way to read untrusted little-endian bytes. A read past the end gives zeros and sets
 * `failed`, which stays set, so a parser checks once after a run of reads.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *data;
	size_t size, position;
	bool failed;
};

static inline void cursor_fail(struct cursor *cursor)
{
	cursor->position = cursor->size;
	cursor->failed = true;
}

static inline void cursor_seek(struct cursor *cursor, uint64_t position)
{
	if (cursor->failed || position > cursor->size)
		cursor_fail(cursor);
	else
		cursor->position = position;
}

static inline struct cursor cursor_at(const void *data, size_t size, uint64_t position)
{
	struct cursor cursor = { .data = data, .size = size };

	cursor_seek(&cursor, position);
	return cursor;
}

static inline size_t cursor_left(const struct cursor *cursor)
{
	return cursor->size - cursor->position;
}

/* Steps over that many bytes and returns where they start, or NULL. */
static inline const uint8_t *cursor_take(struct cursor *cursor, uint64_t bytes)
{
	if (cursor->failed || !cursor->data || bytes > cursor_left(cursor)) {
		cursor_fail(cursor);
		return NULL;
	}
	cursor->position += bytes;
	return cursor->data + cursor->position - bytes;
}

/* An unsigned number of 0 to 8 bytes. */
static inline uint64_t cursor_uint(struct cursor *cursor, size_t bytes)
{
	const uint8_t *start = cursor_take(cursor, bytes);
	uint64_t value = 0;

	if (start)
		memcpy(&value, start, bytes);
	return value;
}

/* A signed number of 1 to 8 bytes. */
static inline int64_t cursor_int(struct cursor *cursor, size_t bytes)
{
	unsigned spare = 64 - 8 * bytes;

	return (int64_t)(cursor_uint(cursor, bytes) << spare) >> spare;
}

#define cursor_u8(cursor) ((uint8_t)cursor_uint(cursor, 1))
#define cursor_u16(cursor) ((uint16_t)cursor_uint(cursor, 2))
#define cursor_u32(cursor) ((uint32_t)cursor_uint(cursor, 4))
#define cursor_u64(cursor) cursor_uint(cursor, 8)

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64;) {
		uint8_t byte = cursor_u8(cursor);

		value |= (uint64_t)(byte & 0x7f) << shift;
		shift += 7;
		if (byte & 0x80)
			continue;
		if (is_signed && (byte & 0x40) && shift < 64)
			value |= UINT64_MAX << shift;
		return value;
	}
	cursor_fail(cursor);
	return 0;
}

#define cursor_uleb(cursor) cursor_leb(cursor, false)
#define cursor_sleb(cursor) ((int64_t)cursor_leb(cursor, true))

/* A string that ends inside the data; "" if it does not. */
static inline const char *cursor_string(struct cursor *cursor)
{
	size_t left = cursor_left(cursor);
	size_t length = left && cursor->data
				? strnlen((const char *)cursor->data + cursor->position, left)
				: 0;
	const uint8_t *start = cursor_take(cursor, length + 1);

	return start ? (const char *)start : "";
}

/* The store's packed values: LEB128 numbers and bytes, followed by a checksum. */
#pragma once

#include "common/cursor.h"
#include "common/util.h"

typedef ARRAY(uint8_t) blob;

static inline void blob_number(blob *out, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		ARRAY_PUSH(*out, (uint8_t)(value | 0x80));
	ARRAY_PUSH(*out, (uint8_t)value);
}

void blob_bytes(blob *out, const void *data, size_t bytes);

/*
 * SQLite checks its own structure but not our bytes, and a flipped bit in them would be a false
 * stack. The seed ties a blob to its place.
 */
void blob_seal(blob *out, uint64_t seed);

/* A cursor over the content, which has failed already if the checksum is wrong. */
struct cursor blob_open(const void *data, size_t bytes, uint64_t seed);

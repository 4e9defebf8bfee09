/* A `struct code` over bytes in memory. */
#pragma once

#include <string.h>

#include "daemon/unwind/arch.h"

struct flat_code {
	struct code code;
	const void *bytes;
	uint64_t address;
	size_t count;
};

static inline size_t flat_code_read(struct code *code, uint64_t address, void *buffer, size_t bytes)
{
	const struct flat_code *flat = (const struct flat_code *)code;
	uint64_t offset = address - flat->address;

	code->effort++;
	if (offset >= flat->count)
		return 0;
	bytes = MIN(bytes, flat->count - offset);
	memcpy(buffer, (const char *)flat->bytes + offset, bytes);
	return bytes;
}

static inline struct flat_code flat_code(const void *bytes, size_t count, uint64_t address)
{
	return (struct flat_code){ { .read = flat_code_read }, bytes, address, count };
}

#include "daemon/store/blob.h"

#include <xxhash.h>

void blob_bytes(blob *out, const void *data, size_t bytes)
{
	if (!bytes)
		return;
	ARRAY_RESERVE(*out, out->count + bytes);
	memcpy(out->items + out->count, data, bytes);
	out->count += bytes;
}

void blob_seal(blob *out, uint64_t seed)
{
	uint32_t sum = XXH3_64bits_withSeed(out->items, out->count, seed);

	blob_bytes(out, &sum, sizeof(sum));
}

struct cursor blob_open(const void *data, size_t bytes, uint64_t seed)
{
	size_t content_bytes = bytes - MIN(bytes, sizeof(uint32_t));
	struct cursor tail = cursor_at(data, bytes, content_bytes);
	struct cursor content = cursor_at(data, content_bytes, 0);

	if (cursor_u32(&tail) != (uint32_t)XXH3_64bits_withSeed(data, content_bytes, seed) ||
	    tail.failed)
		cursor_fail(&content);
	return content;
}

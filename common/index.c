#include "common/index.h"

#include <sys/auxv.h>

uint64_t index_seed;

__attribute__((constructor)) static void choose_seed(void)
{
	index_seed = XXH3_64bits((const void *)getauxval(AT_RANDOM), 16);
}

void index_rebuild(struct index *index, const void *items, size_t count, size_t item_bytes,
		   size_t key_bytes)
{
	size_t size = 64;

	while (3 * count >= 2 * size)
		size *= 2;
	free(index->slots);
	*index = (struct index){ .slots = xcalloc(size, sizeof(uint32_t)), .size = size };
	for (size_t i = 0; i < count; i++) {
		size_t at = XXH3_64bits_withSeed((const char *)items + i * item_bytes, key_bytes,
						 index_seed);

		while (index->slots[at & (size - 1)])
			at++;
		index->slots[at & (size - 1)] = i + 1;
	}
}

void index_reset(struct index *index)
{
	free(index->slots);
	*index = (struct index){ 0 };
}

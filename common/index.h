/*
 * Turns an ARRAY of fixed-size records into a set, for four bytes a slot. A record's key is its
 * first bytes, which must hold no padding. All zeros is the index of an empty array.
 */
#pragma once

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/util.h"

#define INDEX_NONE UINT32_MAX

struct index {
	uint32_t *slots; /* a record's position plus one */
	size_t size;	 /* a power of two */
};

/* The position of the record that has the key of *record, or INDEX_NONE. */
#define INDEX_FIND(index, array, record, key_bytes)                                                \
	((index).size ? *index_slot(&(index), (array).items, sizeof(*(array).items), record,       \
				    key_bytes) -                                                   \
				1                                                                  \
		      : INDEX_NONE)

/* The same, but a copy of *record is appended if its key is new. */
#define INDEX_ADD(index, array, record, key_bytes)                                                 \
	({                                                                                         \
		if (3 * (array).count >= 2 * (index).size)                                         \
			index_rebuild(&(index), (array).items, (array).count,                      \
				      sizeof(*(array).items), key_bytes);                          \
		uint32_t *slot_ = index_slot(&(index), (array).items, sizeof(*(array).items),      \
					     record, key_bytes);                                   \
		if (!*slot_) {                                                                     \
			ARRAY_PUSH(array, *(record));                                              \
			*slot_ = (array).count;                                                    \
		}                                                                                  \
		*slot_ - 1;                                                                        \
	})

/* Random, so that a profiled program cannot choose addresses that collide. */
extern uint64_t index_seed;

#define INDEX_INLINE __attribute__((always_inline)) static inline

/* Where the search for a key starts. */
INDEX_INLINE uint32_t *index_first_slot(const struct index *index, const void *key,
					size_t key_bytes)
{
	return &index->slots[XXH3_64bits_withSeed(key, key_bytes, index_seed) & (index->size - 1)];
}

/* The slot that has the key, or the empty one where it belongs. */
INDEX_INLINE uint32_t *index_slot(const struct index *index, const void *items, size_t item_bytes,
				  const void *key, size_t key_bytes)
{
	uint32_t *slot = index_first_slot(index, key, key_bytes);

	while (*slot && memcmp((const char *)items + (*slot - 1) * item_bytes, key, key_bytes) != 0)
		if (++slot == index->slots + index->size)
			slot = index->slots;
	return slot;
}

void index_rebuild(struct index *index, const void *items, size_t count, size_t item_bytes,
		   size_t key_bytes);

/* Frees the slots. The next INDEX_ADD() indexes the array anew. */
void index_reset(struct index *index);

#define INDEX_BYTES(index) ((index).size * sizeof(uint32_t))
#define ARRAY_BYTES(array) ((array).count * sizeof(*(array).items))

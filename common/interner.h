/*
 * A set of byte strings, numbered 0, 1, 2... in the order in which they came. It keeps a copy of
 * each, which stays where it is until the interner is freed. One thread at a time may add.
 */
#pragma once

#include "common/util.h"

#define INTERNER_NONE UINT32_MAX

struct interner;

struct interner *interner_new(void);
void interner_free(struct interner *interner);
DEFINE_CLEANUP(struct interner *, interner_free)

/* A key is new if its number is the count before the call. A struct's padding must be zeroed. */
uint32_t interner_add(struct interner *interner, const void *key, size_t bytes);
/* The number, or INTERNER_NONE. */
uint32_t interner_find(const struct interner *interner, const void *key, size_t bytes);

/* The same for a string with its NUL. */
uint32_t interner_add_string(struct interner *interner, const char *text);
uint32_t interner_find_string(const struct interner *interner, const char *text);
/* Adds a string and returns the copy. */
const char *interner_string(struct interner *interner, const char *text);

/* The copy, aligned for a struct of its size. `bytes` may be NULL. */
const void *interner_get(const struct interner *interner, uint32_t number, size_t *bytes);
uint32_t interner_count(const struct interner *interner);
size_t interner_memory_bytes(const struct interner *interner);

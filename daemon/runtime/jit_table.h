/* Address ranges with names, of many processes within one bound on memory. The caller locks. */
#pragma once

#include "daemon/runtime/jit_format.h"

struct jit_range {
	uint64_t start, end;
	int64_t since_ns; /* before this, other code was here */
	struct jit_table *table;
	struct jit_range *prev, *next;
	bool hot; /* it has named a frame */
	char name[];
};

struct jit_pool {
	size_t bytes, limit_bytes, ranges;
	struct jit_range *cold, *hot; /* the next to go come first */
	uint64_t evicted;
};

struct jit_table {
	struct jit_pool *pool;
	void *tree;
	bool has_gaps; /* ranges were evicted */
};

/* The entry replaces whatever it overlaps. since_ns is when that happened at the earliest. */
void jit_table_add(struct jit_table *table, const struct jit_entry *entry, int64_t since_ns,
		   bool hot);

/* The name that the address had at that time, or NULL. It lives until the pool changes. */
const char *jit_table_name(struct jit_table *table, uint64_t address, int64_t time_ns);

/* Empties the table, and tells `was_hot`, which may be NULL, where the hot ranges began. */
void jit_table_clear(struct jit_table *table, void (*was_hot)(void *context, uint64_t address),
		     void *context);

/* For tsearch(3) on anything that starts with `start` and `end`: what overlaps is equal. */
int jit_range_compare(const void *left, const void *right);

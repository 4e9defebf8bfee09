/* Finds the unwind opcodes for an address in .ARM.exidx and .ARM.extab. All bytes are untrusted. */
#pragma once

#include "common/cursor.h"
#include "common/util.h"

#define EXIDX_MAX_OPCODES 64

struct exidx {
	struct exidx_section {
		uint8_t *data; /* owned */
		size_t size;
		uint32_t address;
	} index, table;
};

struct exidx_entry {
	uint32_t start, end; /* the linker merges neighbours that unwind alike */
	size_t count;
	uint8_t opcodes[EXIDX_MAX_OPCODES];
};

/* The addresses of .ARM.extab that the index refers to; no segment header locates it. */
void exidx_table_range(const struct exidx *exidx, uint32_t *start, uint32_t *end);

/* How many of the index's entries describe their code. */
size_t exidx_count(const struct exidx *exidx);

/* False if the code has no entry, is marked CANTUNWIND, or its entry is malformed. */
bool exidx_find(const struct exidx *exidx, uint32_t address, struct exidx_entry *entry);

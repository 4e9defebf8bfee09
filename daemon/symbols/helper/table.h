/* A binary's symbols from all of its sources, on their way to becoming ranges that do not overlap.
 */
#pragma once

#include <gelf.h>

#include "daemon/symbols/chunk.h"

/* What speaks against a name when an address has several, from the least to the most. */
enum {
	SYMBOL_WEAK = 1,
	SYMBOL_OLD_VERSION = 2,
	SYMBOL_LOCAL = 4,
	SYMBOL_INDIRECT = 8,  /* an IFUNC, whose code is the resolver's */
	SYMBOL_LABEL = 16,    /* not marked as a function */
	SYMBOL_UNSIZED = 32,  /* `end` is the end of its section */
	SYMBOL_BOUNDARY = 64, /* names no code, but ends a symbol without a size */
};

struct symbol {
	uint64_t start, end;
	const char *name; /* not ended by NUL */
	uint32_t length, flags;
};

struct table {
	ARRAY(struct symbol) symbols;
	ARRAY(char *) owned;
	bool has_locals; /* so the next symbol is the next function */
};

/* Adds name@plt for each stub. */
void table_add_plt(struct table *table, Elf *elf);

/* Whether it is the better name of two for the same code. */
bool symbol_is_better(const struct symbol *a, const struct symbol *b);

/* Sorts, settles sizes and aliases with the help of the file's unwind table, and emits chunks. */
void table_write(struct table *table, Elf *elf, emit_fn *emit);
void table_deinit(struct table *table);

/* The file's bytes from a virtual address to the end of its segment. */
struct cursor image_at(Elf *elf, uint64_t address);
bool image_segment(Elf *elf, uint32_t type, GElf_Phdr *header);

/* The functions that .eh_frame_hdr lists. */
struct extents {
	Elf *elf;
	uint64_t base, count;
	struct cursor entries;
};
void extents_init(struct extents *extents, Elf *elf);

/* The function that holds an address. If there is none, false, and the gap around the address. */
bool extents_find(const struct extents *extents, uint64_t address, struct range *range);

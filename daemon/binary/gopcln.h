/* Go's function table, .gopclntab, from Go 1.16 on. It borrows the bytes. */
#pragma once

#include <libelf.h>

#include "common/cursor.h"
#include "common/util.h"

struct gopcln {
	const uint8_t *data;
	size_t size;
	unsigned version; /* 16, 18 or 20 */
	unsigned quantum, word_bytes;
	uint64_t function_count, text_address;
	uint64_t names_offset, values_offset, functions_offset;
};

struct go_function {
	uint64_t start, end;
	const char *name;
	uint32_t sp_table;
	bool is_root;	/* nothing called it */
	bool writes_sp; /* it switches stacks */
};

/* Where the table is in an ELF file, and where the code that it describes starts. */
struct gopcln_place {
	uint64_t offset, bytes, text_address;
};
bool gopcln_locate(Elf *elf, struct gopcln_place *place);

bool gopcln_init(struct gopcln *table, const void *data, size_t size, uint64_t text_address);
bool gopcln_function(const struct gopcln *table, uint64_t index, struct go_function *function);

/* Walks a function's spans of code, in each of which the stack pointer stays put. */
struct go_span {
	uint64_t start, end;
	int64_t frame_bytes; /* how far the stack pointer is below its value on entry */
	struct cursor next;
};
void go_span_init(struct go_span *span, const struct gopcln *table,
		  const struct go_function *function);
bool go_span_next(struct go_span *span, const struct gopcln *table);

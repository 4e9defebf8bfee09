#include <assert.h>

#include "daemon/binary/gopcln.h"
#include "daemon/binary/sections.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *copy = xmemdup(data, size);
	struct gopcln_place place;
	struct go_function function;
	struct go_span span;
	struct gopcln table;

	elf_version(EV_CURRENT);
	CLEANUP(elf_end) Elf *elf = elf_memory(copy, size);
	if (gopcln_locate(elf, &place))
		assert(place.offset <= size && place.bytes <= size - place.offset);
	if (!gopcln_init(&table, data, size, 0x401000))
		return 0;
	for (uint64_t i = 0; gopcln_function(&table, i, &function); i++) {
		assert(function.start <= function.end && strlen(function.name) < size);
		go_span_init(&span, &table, &function);
		while (go_span_next(&span, &table))
			assert(span.start < span.end);
	}
	return 0;
}

/* An ELF file, from its headers through its unwind tables to a step with each rule. */
#include <sys/mman.h>

#include "daemon/binary/binary.h"
#include "daemon/unwind/cfi.h"
#include "daemon/unwind/step.h"

static void try_entries(const struct fde_index *index, const uint8_t *data, size_t size)
{
	static struct cfi_reader *reader;
	const struct arch *arch = index->word_bytes == 8 ? &arch_x86_64 : &arch_i386;
	struct stack_copy stack = { data, 0, size };
	int64_t effort = 0;
	struct fde fde;

	reader = reader ?: cfi_reader_new();
	for (size_t i = 0; i < MIN(index->keys.count, 16); i++) {
		uint64_t address = index->base + index->keys.items[i].start;

		for (int row = 0; row < 8 && fde_index_find(index, address, &fde); row++) {
			struct rule_span span = cfi_rule(reader, arch, &fde, address, &effort);
			struct registers registers = { .known = 0x1ffff };

			if (address < span.start || address >= span.end)
				abort();
			if (span.rule.kind >= RULE_OFFSETS)
				rule_apply(arch, &span.rule, &stack, &registers, &effort);
			rule_deinit(&span.rule);
			address = span.end;
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("input", 0);
	int error;

	elf_version(EV_CURRENT);
	if (write(fd, data, size) != (ssize_t)size)
		abort();
	struct binary *binary = binary_new(fd, "input", &error);
	if (!binary)
		return 0;
	binary->contents = contents_new(binary, fd);
	try_entries(&binary->contents->tables.eh_frame, data, size);
	try_entries(&binary->contents->tables.debug_frame, data, size);
	tables_go_row(&binary->contents->tables, binary->layout.entry);
	binary_free(binary);
	return 0;
}

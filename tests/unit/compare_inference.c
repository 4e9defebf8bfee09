/*
 * Infers rules from the instructions of a binary that has CFI, as if it had none, and checks them
 * against that CFI. Prints a line for each place: the verdict, the kind of site, the address.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/binary/binary.h"
#include "daemon/unwind/cfi.h"
#include "daemon/unwind/x86_decode.h"
#include "tests/unit/flat_code.h"

static const char *judge(const struct rule *inferred, const struct rule *truth)
{
	if (!inferred->kind || inferred->is_unproven)
		return "unknown";
	if (inferred->kind != truth->kind)
		return "wrong";
	if (inferred->kind == RULE_OFFSETS && inferred->cfa_register != truth->cfa_register)
		return "incomparable";
	return inferred->cfa_offset == truth->cfa_offset ? "right" : "wrong";
}

static void compare(struct cfi_reader *reader, const struct arch *arch, struct flat_code *flat,
		    const struct fde *fde)
{
	struct x86_instruction instruction;
	uint8_t bytes[X86_MAX_LENGTH];

	for (uint64_t pc = fde->start; pc < fde->end; pc += instruction.length) {
		size_t count = flat_code_read(&flat->code, pc, bytes, sizeof(bytes));

		if (!x86_decode(&instruction, bytes, count, arch->word_bytes == 8))
			return;
		if (instruction.opcode == 0x90 || instruction.opcode == 0x11f)
			continue; /* padding, which never runs */
		bool is_call = instruction.opcode == 0xe8;
		struct site site = { is_call ? pc + instruction.length : pc, is_call };
		struct rule truth = cfi_rule(reader, arch, fde, pc, &flat->code.effort).rule;
		struct rule inferred = arch->infer(arch, &flat->code, site);

		if (truth.kind != RULE_GENERAL)
			printf("%s %s %#" PRIx64 "\n", judge(&inferred, &truth),
			       is_call ? "return" : "leaf", site.pc);
		rule_deinit(&truth);
	}
}

/* Takes a binary, and how many functions to skip after each. */
int main(int argc, char **argv)
{
	CLEANUP(cfi_reader_free) struct cfi_reader *reader = cfi_reader_new();
	AUTO_CLOSE int fd = argc == 3 ? open(argv[1], O_RDONLY) : -1;
	struct binary *binary = binary_new(fd, "", &(int){ 0 });
	struct fde fde;

	if (!binary)
		return EXIT_FAILURE;
	const struct binary_id *id = &binary->id;
	AUTO_FREE void *text = xmalloc(id->text_bytes);
	struct flat_code flat = flat_code(text, id->text_bytes, id->text_address);
	int error = read_at(fd, text, id->text_bytes, id->text_offset);

	flat.code.entry = binary->layout.entry;
	binary->contents = contents_new(binary, fd);
	const struct fde_index *index = &binary->contents->tables.eh_frame;
	for (size_t i = 0; !error && i < index->keys.count; i += 1 + strtoul(argv[2], NULL, 10)) {
		if (fde_index_find(index, index->base + index->keys.items[i].start, &fde))
			compare(reader, binary->layout.word_bytes == 8 ? &arch_x86_64 : &arch_i386,
				&flat, &fde);
	}
	binary_free(binary);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

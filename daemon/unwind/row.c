/*
 * libdw trusts its input: a register number can make it allocate gigabytes, DW_CFA_remember_state
 * nests without limit, and a cut-off instruction is read past its end. It also keeps whatever it
 * has parsed, for good. So it gets only whole instructions, for the registers that we track, with
 * the advances and the remembered states already resolved.
 */
#include "daemon/unwind/row.h"

#include <dwarf.h>

#include "daemon/unwind/rule.h"

#define MAX_REMEMBERED 32
#define MAX_PROGRAM_BYTES MIB
#define CFA_NEGATE_RA_STATE_WITH_PC 0x2c

/* The instructions in force: one for each register, and up to three for the CFA. */
enum {
	SLOT_CFA = REGISTER_COUNT,
	SLOT_CFA_REGISTER,
	SLOT_CFA_OFFSET,
	SLOT_COUNT
};

struct state {
	struct instruction {
		const uint8_t *start;
		size_t bytes;
	} slots[SLOT_COUNT];
};

struct reader {
	const struct fde *fde;
	struct row *row;
	uint64_t address;
	struct state state, initial, remembered[MAX_REMEMBERED];
	unsigned depth;
};

/* r: a register, u and s: numbers, b: a block. */
static const char *const operands[0x40] = {
	[DW_CFA_nop] = "",
	[DW_CFA_offset_extended] = "ru",
	[DW_CFA_restore_extended] = "r",
	[DW_CFA_undefined] = "r",
	[DW_CFA_same_value] = "r",
	[DW_CFA_register] = "ru",
	[DW_CFA_remember_state] = "",
	[DW_CFA_restore_state] = "",
	[DW_CFA_def_cfa] = "uu",
	[DW_CFA_def_cfa_register] = "u",
	[DW_CFA_def_cfa_offset] = "u",
	[DW_CFA_def_cfa_expression] = "b",
	[DW_CFA_expression] = "rb",
	[DW_CFA_offset_extended_sf] = "rs",
	[DW_CFA_def_cfa_sf] = "us",
	[DW_CFA_def_cfa_offset_sf] = "s",
	[DW_CFA_val_offset] = "ru",
	[DW_CFA_val_offset_sf] = "rs",
	[DW_CFA_val_expression] = "rb",
	[CFA_NEGATE_RA_STATE_WITH_PC] = "",
	[DW_CFA_AARCH64_negate_ra_state] = "",
	[DW_CFA_GNU_args_size] = "u",
	[DW_CFA_GNU_negative_offset_extended] = "ru",
};

static uint64_t read_operands(struct cursor *program, const char *kinds)
{
	uint64_t number = UINT64_MAX;

	if (!kinds)
		cursor_fail(program);
	for (; kinds && *kinds; kinds++) {
		uint64_t value = cursor_leb(program, *kinds == 's');

		if (*kinds == 'r')
			number = value;
		else if (*kinds == 'b')
			cursor_take(program, value);
	}
	return number;
}

static bool is_expression(struct instruction instruction)
{
	return instruction.bytes && *instruction.start == DW_CFA_def_cfa_expression;
}

static bool apply(struct reader *reader, struct instruction instruction, uint64_t number)
{
	struct instruction *slots = reader->state.slots;
	uint8_t opcode = *instruction.start;

	switch (opcode >= DW_CFA_restore ? DW_CFA_restore_extended : opcode) {
	case DW_CFA_remember_state:
		if (reader->depth == MAX_REMEMBERED)
			return false;
		reader->remembered[reader->depth++] = reader->state;
		return true;
	case DW_CFA_restore_state:
		if (!reader->depth)
			return false;
		reader->state = reader->remembered[--reader->depth];
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_expression:
		slots[SLOT_CFA] = instruction;
		slots[SLOT_CFA_REGISTER] = slots[SLOT_CFA_OFFSET] = (struct instruction){ 0 };
		return true;
	case DW_CFA_def_cfa_register:
		slots[SLOT_CFA_REGISTER] = instruction;
		return !is_expression(slots[SLOT_CFA]);
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
		slots[SLOT_CFA_OFFSET] = instruction;
		return !is_expression(slots[SLOT_CFA]);
	case DW_CFA_restore_extended:
		if (number < REGISTER_COUNT)
			slots[number] = reader->initial.slots[number];
		return true;
	default:
		if (number < REGISTER_COUNT)
			slots[number] = instruction;
		return true;
	}
}

/* False once the row is complete. */
static bool advance(struct reader *reader, uint64_t units)
{
	struct row *row = reader->row;
	uint64_t distance;

	if (__builtin_mul_overflow(units, reader->fde->code_alignment, &distance))
		return false;
	if (distance > reader->address - row->start) {
		row->end = row->start + MIN(distance, row->end - row->start);
		return false;
	}
	row->start += distance;
	return true;
}

static bool run(struct reader *reader, struct cursor program, int64_t *effort)
{
	size_t first = program.position;
	bool goes_on = true;

	while (goes_on && cursor_left(&program)) {
		size_t start = program.position;
		uint8_t opcode = cursor_u8(&program);
		uint64_t number = opcode & 0x3f;

		if (opcode >= DW_CFA_advance_loc1 && opcode <= DW_CFA_advance_loc4) {
			goes_on =
				advance(reader, cursor_uint(&program,
							    1U << (opcode - DW_CFA_advance_loc1)));
			continue;
		}
		if ((opcode & 0xc0) == DW_CFA_advance_loc) {
			goes_on = advance(reader, number);
			continue;
		}
		if ((opcode & 0xc0) == DW_CFA_offset)
			cursor_uleb(&program);
		else if (opcode < 0x40)
			number = read_operands(&program, operands[opcode]);
		struct instruction instruction = { program.data + start, program.position - start };
		if (program.failed || start - first > MAX_PROGRAM_BYTES ||
		    !apply(reader, instruction, number))
			cursor_fail(&program);
	}
	*effort += MIN(program.position - first, MAX_PROGRAM_BYTES);
	return !program.failed;
}

enum row_coverage row_coverage(const struct fde *fde, int64_t *effort)
{
	struct cursor program = fde->instructions;
	enum row_coverage coverage = ROWS_EMPTY;
	size_t first = program.position;

	while (cursor_left(&program) && program.position - first < MAX_PROGRAM_BYTES) {
		uint8_t opcode = cursor_u8(&program);

		++*effort;
		if (opcode >= DW_CFA_restore || opcode == DW_CFA_remember_state ||
		    (opcode == DW_CFA_def_cfa_offset && cursor_left(&program) &&
		     !program.data[program.position]))
			return ROWS_EPILOGUE;
		if (opcode >= DW_CFA_advance_loc1 && opcode <= DW_CFA_advance_loc4)
			cursor_take(&program, 1U << (opcode - DW_CFA_advance_loc1));
		else if (opcode >= DW_CFA_offset)
			cursor_uleb(&program);
		else if (opcode < DW_CFA_advance_loc)
			read_operands(&program, operands[opcode]);
		if (opcode != DW_CFA_nop)
			coverage = ROWS_PROLOGUE;
	}
	return coverage;
}

static bool emit(struct row *row, const uint8_t *start, size_t bytes)
{
	if (bytes > ROW_MAX_BYTES - row->bytes)
		return false;
	if (bytes)
		memcpy(row->program + row->bytes, start, bytes);
	row->bytes += bytes;
	return true;
}

bool row_extract(struct row *row, const struct fde *fde, uint64_t address, int64_t *effort)
{
	struct reader reader;

	reader.fde = fde;
	reader.row = row;
	reader.address = address;
	reader.state = reader.initial = (struct state){ 0 };
	reader.depth = 0;
	row->start = fde->start;
	row->end = fde->end;
	row->bytes = 0;
	if (!run(&reader, fde->initial, effort))
		return false;
	reader.initial = reader.state;
	if (!run(&reader, fde->instructions, effort) || !reader.state.slots[SLOT_CFA].bytes)
		return false;

	/* Naming every register tells "not mentioned" from "undefined", which marks a root. */
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		struct instruction instruction = reader.state.slots[slot];
		uint8_t same[] = { DW_CFA_same_value, slot };

		if (!instruction.bytes && slot < REGISTER_COUNT)
			instruction = (struct instruction){ same, sizeof(same) };
		if (!emit(row, instruction.start, instruction.bytes))
			return false;
	}
	return true;
}

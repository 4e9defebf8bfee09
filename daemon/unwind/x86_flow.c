#include "daemon/unwind/x86_flow.h"

#include <string.h>

#include "daemon/unwind/x86_decode.h"

#define MAX_INSTRUCTIONS 2000
#define MAX_BRANCHES 192
#define MAX_PENDING 64

/* A register's value when the analysis began plus an offset, or the word stored there. */
struct value {
	enum {
		BASE_SP,
		BASE_FP,
		BASE_UNKNOWN
	} base;
	bool is_loaded;
	int64_t offset;
};

struct path {
	uint64_t pc;
	struct value sp, fp;
	struct value slot, in_slot; /* where this path saved the frame pointer, and what it was */
	struct value highest_call;  /* the stack pointer at a call */
	bool has_called;
	bool after_call;
	uint16_t sums; /* a bit for each register that another was added to */
	/* A function that realigns its stack keeps its CFA in its frame, and loads it to return. */
	int8_t loaded_from[16]; /* for each register, an offset to the frame pointer, or 0 */
	int8_t cfa_slot;
};

enum event {
	EVENT_NONE,
	EVENT_DEAD_END,
	EVENT_RETURN,
	EVENT_JUMP,
	EVENT_CALL,
	EVENT_PROLOGUE
};

struct flow {
	const struct arch *arch;
	struct code *code;
	bool is_jit;
	struct path pending[MAX_PENDING];
	uint64_t seen[MAX_BRANCHES];
	unsigned pending_count, seen_count, instructions;
};

static const struct value unknown = { BASE_UNKNOWN };

static struct value plus(struct value value, int64_t offset)
{
	value.offset += offset;
	return value.is_loaded || value.base == BASE_UNKNOWN ? unknown : value;
}

static bool equal(struct value a, struct value b)
{
	return a.base != BASE_UNKNOWN && a.base == b.base && a.is_loaded == b.is_loaded &&
	       a.offset == b.offset;
}

static struct value value_of(const struct path *path, int number)
{
	return number == X86_SP ? path->sp : number == X86_BP ? path->fp : unknown;
}

static void assign(struct path *path, int number, struct value value)
{
	if (number == X86_SP)
		path->sp = plus(value, 0);
	else if (number == X86_BP)
		path->fp = value;
	else if (number >= 0 && value.is_loaded && value.base == BASE_FP &&
		 value.offset == (int8_t)value.offset)
		path->loaded_from[number] = value.offset;
}

static struct value address_of(const struct path *path, const struct x86_instruction *instruction)
{
	if (instruction->index != X86_NO_REGISTER)
		return unknown;
	return plus(value_of(path, instruction->base), instruction->displacement);
}

static struct value load(const struct path *path, struct value address)
{
	if (equal(address, path->slot))
		return path->in_slot;
	address.is_loaded = true;
	return address;
}

static void store(struct path *path, struct value address, int number)
{
	if (number == X86_BP && path->slot.base == BASE_UNKNOWN) {
		path->slot = address;
		path->in_slot = path->fp;
	}
}

static void pop(struct path *path, int number, int word)
{
	struct value value = load(path, path->sp);

	path->sp = plus(path->sp, word);
	assign(path, number, value);
}

static void move(struct path *path, const struct x86_instruction *instruction)
{
	bool to_reg = instruction->opcode == 0x8b, is_memory = instruction->rm == X86_NO_REGISTER;

	if (!is_memory && to_reg)
		assign(path, instruction->reg, value_of(path, instruction->rm));
	else if (!is_memory)
		assign(path, instruction->rm, value_of(path, instruction->reg));
	else if (to_reg)
		assign(path, instruction->reg, load(path, address_of(path, instruction)));
	else
		store(path, address_of(path, instruction), instruction->reg);
}

static void arithmetic(struct path *path, const struct x86_instruction *instruction)
{
	enum {
		ADD = 0,
		SUBTRACT = 5,
		COMPARE = 7
	} operation = instruction->reg & 7;
	struct value value = value_of(path, instruction->rm);

	if (operation == ADD || operation == SUBTRACT)
		assign(path, instruction->rm,
		       plus(value,
			    operation == ADD ? instruction->immediate : -instruction->immediate));
	else if (operation != COMPARE)
		assign(path, instruction->rm, unknown);
}

static void track_stack(struct path *path, const struct x86_instruction *instruction, int word)
{
	unsigned opcode = instruction->opcode;

	switch (opcode) {
	case 0x50 ... 0x57: /* push */
		path->sp = plus(path->sp, -word);
		return store(path, path->sp, instruction->low_register);
	case 0x58 ... 0x5f:
		return pop(path, instruction->low_register, word);
	case 0x68:
	case 0x6a:
	case 0x9c:
		return assign(path, X86_SP, plus(path->sp, -word));
	case 0xff:
		return assign(path, X86_SP,
			      plus(path->sp, (instruction->reg & 7) == 6 ? -word : 0));
	case 0x8f:
	case 0x9d:
		return pop(path, instruction->rm, word);
	case 0xc9: /* leave */
		assign(path, X86_SP, path->fp);
		return pop(path, X86_BP, word);
	case 0x89:
	case 0x8b:
		return move(path, instruction);
	case 0x8d: /* lea */
		if (instruction->reg == X86_SP && instruction->base >= 0 &&
		    instruction->displacement == -word)
			path->cfa_slot = path->loaded_from[instruction->base];
		return assign(path, instruction->reg, address_of(path, instruction));
	case 0x81:
	case 0x83:
		return arithmetic(path, instruction);
	case 0x60:
	case 0x61:
	case 0x94:
	case 0xc8:
		return assign(path, X86_SP, unknown);
	case 0x87: /* xchg */
		assign(path, instruction->rm, unknown);
		return assign(path, instruction->reg, unknown);
	case 0x140 ... 0x14f: /* cmov */
		return assign(path, instruction->reg, unknown);
	}
	/* add, or, adc, sbb, and, sub and xor between registers. */
	if (opcode < 0x38 && (opcode & 5) == 1)
		assign(path, opcode & 2 ? instruction->reg : instruction->rm, unknown);
}

/* False if the target has been seen. */
static bool visit(struct flow *flow, uint64_t target)
{
	for (unsigned i = 0; i < flow->seen_count; i++) {
		if (flow->seen[i] == target)
			return false;
	}
	if (flow->seen_count == MAX_BRANCHES)
		return false;
	flow->seen[flow->seen_count++] = target;
	return true;
}

static enum event call(struct path *path)
{
	if (!path->has_called || path->highest_call.base != path->sp.base ||
	    path->highest_call.offset < path->sp.offset)
		path->highest_call = path->sp;
	path->has_called = path->after_call = true;
	path->sums = 0;
	return EVENT_CALL;
}

/* The ways in which compilers jump through the table of a switch. */
static bool is_switch(const struct x86_instruction *jump, const struct path *path)
{
	return jump->is_untracked || jump->index != X86_NO_REGISTER ||
	       (jump->rm != X86_NO_REGISTER && (path->sums & 1 << jump->rm));
}

static bool fetch(const struct flow *flow, uint64_t pc, struct x86_instruction *instruction)
{
	uint8_t bytes[X86_MAX_LENGTH];
	size_t count = flow->code->read(flow->code, pc, bytes, sizeof(bytes));

	return x86_decode(instruction, bytes, count, flow->arch->word_bytes == 8);
}

/* 32-bit code learns its own address from a function that loads its return address and returns. */
static bool is_pc_thunk(const struct flow *flow, uint64_t pc)
{
	uint8_t bytes[4];

	return flow->arch->word_bytes == 4 && flow->code->read(flow->code, pc, bytes, 4) == 4 &&
	       bytes[0] == 0x8b && bytes[2] == 0x24 && bytes[3] == 0xc3;
}

static bool is_padding(const struct x86_instruction *nop)
{
	bool is_idle_lea = nop->opcode == 0x8d && nop->reg == nop->base && !nop->displacement &&
			   nop->index == X86_NO_REGISTER;

	return is_idle_lea || nop->opcode == 0x11f || (nop->opcode == 0x90 && nop->length > 1);
}

static enum event execute(struct flow *flow, struct path *path)
{
	int word = flow->arch->word_bytes;
	struct x86_instruction instruction;

	if (++flow->instructions > MAX_INSTRUCTIONS || !fetch(flow, path->pc, &instruction))
		return EVENT_DEAD_END;
	/* Compilers pad between functions, so a call that comes before padding does not return. */
	if (TAKE_OR(path->after_call, false) && !flow->is_jit && is_padding(&instruction))
		return EVENT_DEAD_END;
	unsigned opcode = instruction.opcode;
	unsigned group = opcode == 0xff ? instruction.reg & 7 : 0;
	if ((opcode == 0x01 && instruction.rm >= 0) || opcode == 0x03)
		path->sums |= 1 << (opcode == 0x01 ? instruction.rm : instruction.reg);
	path->pc += instruction.length;
	struct path branch = *path;
	branch.pc += instruction.immediate;

	switch (opcode) {
	case 0xc2:
	case 0xc3:
		return EVENT_RETURN;
	case 0xcc:
	case 0xf4:
	case 0x10b:
		return EVENT_DEAD_END;
	case 0xe8:
		if (instruction.immediate)
			return is_pc_thunk(flow, branch.pc) ? EVENT_NONE : call(path);
		path->sp = plus(path->sp, -word);
		return EVENT_NONE;
	case 0xe9:
	case 0xeb:
		*path = branch;
		return visit(flow, branch.pc) ? EVENT_NONE : EVENT_DEAD_END;
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
	case 0x180 ... 0x18f:
		if (flow->pending_count < MAX_PENDING && visit(flow, branch.pc))
			flow->pending[flow->pending_count++] = branch;
		return EVENT_NONE;
	}
	if (group == 2)
		return call(path);
	if (group == 4 && !is_switch(&instruction, path))
		return EVENT_JUMP;
	if (group >= 3 && group <= 5)
		return EVENT_DEAD_END;
	track_stack(path, &instruction, word);
	bool copies_sp = opcode == 0x89 ? instruction.reg == X86_SP && instruction.rm == X86_BP
					: opcode == 0x8b && instruction.reg == X86_BP &&
						  instruction.rm == X86_SP;
	return copies_sp ? EVENT_PROLOGUE : EVENT_NONE;
}

static void flow_init(struct flow *flow, const struct arch *arch, struct code *code,
		      struct site site)
{
	flow->arch = arch;
	flow->code = code;
	flow->is_jit = site.is_jit;
	flow->seen_count = flow->instructions = 0;
	flow->pending_count = 1;
	flow->pending[0] = (struct path){ site.pc, { BASE_SP }, { BASE_FP }, unknown };
	if (site.is_return)
		call(&flow->pending[0]);
}

/* The rule for a return address at that place, with the caller's frame pointer being `fp`. */
static struct rule rule_for(const struct arch *arch, struct value place, struct value fp)
{
	int word = arch->word_bytes;
	struct rule none = { RULE_NONE };

	if (place.base == BASE_UNKNOWN || place.offset < 0 || place.offset > INT32_MAX - word)
		return none;
	struct rule rule = rule_offsets(place.base == BASE_SP ? arch->sp : arch->fp,
					place.offset + word, arch->pc);
	rule.is_inferred = true;
	rule_save(&rule, arch->pc, -word);
	if (equal(fp, (struct value){ BASE_FP }))
		return rule;
	if (!fp.is_loaded || fp.base != place.base ||
	    !rule_save(&rule, arch->fp, fp.offset - rule.cfa_offset))
		return none;
	rule.keeps_chain = place.base == BASE_FP && !fp.offset && place.offset == word;
	return rule;
}

/* After a call that never returns comes another function, which gives back no more than it took. */
static struct rule rule_at_exit(const struct arch *arch, const struct path *path)
{
	if (path->cfa_slot && equal(path->fp, (struct value){ BASE_FP, true })) {
		struct rule rule = arch->frame_rule;

		rule_save(&rule, arch->sp, path->cfa_slot - rule.cfa_offset);
		return rule;
	}
	if (path->has_called && path->sp.base == path->highest_call.base &&
	    path->sp.offset <= path->highest_call.offset)
		return (struct rule){ RULE_NONE };
	return rule_for(arch, path->sp, path->fp);
}

static bool disagree(const struct rule *a, const struct rule *b)
{
	return a->kind && b->kind && a->cfa_register == b->cfa_register &&
	       a->cfa_offset != b->cfa_offset;
}

/* Follows the pending paths up to their next call, and leaves those that made one pending. */
static bool follow_to_calls(struct flow *flow, struct x86_exits *exits)
{
	struct path callers[MAX_PENDING];
	unsigned caller_count = 0;
	bool agree = true;

	while (flow->pending_count) {
		struct path path = flow->pending[--flow->pending_count];
		enum event event;

		while ((event = execute(flow, &path)) == EVENT_NONE ||
		       (event == EVENT_PROLOGUE && !path.has_called)) {
			if (event == EVENT_PROLOGUE && !exits->by_prologue.kind)
				exits->by_prologue =
					rule_for(flow->arch, plus(path.sp, flow->arch->word_bytes),
						 load(&path, path.sp));
		}
		exits->calls_first |= event == EVENT_CALL && !exits->by_prologue.kind;
		if (event == EVENT_CALL && caller_count < MAX_PENDING)
			callers[caller_count++] = path;
		if (event != EVENT_RETURN && event != EVENT_JUMP)
			continue;
		struct rule rule = rule_at_exit(flow->arch, &path);
		struct rule *kept = event == EVENT_RETURN ? &exits->by_return : &exits->by_jump;

		agree &= !disagree(kept, &rule);
		if (rule.kind && (!kept->kind || rule.keeps_chain))
			*kept = rule;
	}
	memcpy(flow->pending, callers, caller_count * sizeof(*callers));
	flow->pending_count = caller_count;
	return agree;
}

/* Any call may be one that never returns, so the paths with the fewest decide. */
struct x86_exits x86_follow_to_exits(const struct arch *arch, struct code *code, struct site site)
{
	struct x86_exits exits = { 0 };
	struct flow flow;

	flow_init(&flow, arch, code, site);
	while (flow.pending_count && !exits.by_return.kind) {
		if (!follow_to_calls(&flow, &exits))
			return (struct x86_exits){ .calls_first = exits.calls_first };
	}
	return exits;
}

static bool follow_to(const struct arch *arch, struct code *code, uint64_t from, uint64_t pc,
		      struct path *path)
{
	struct flow flow;

	flow_init(&flow, arch, code, (struct site){ from });
	while (flow.pending_count) {
		enum event event = EVENT_NONE;

		*path = flow.pending[--flow.pending_count];
		for (; event == EVENT_NONE || event >= EVENT_CALL; event = execute(&flow, path)) {
			if (path->pc == pc)
				return true;
		}
	}
	return false;
}

struct rule x86_follow_from_entry(const struct arch *arch, struct code *code, uint64_t entry,
				  uint64_t pc)
{
	struct value fp = { BASE_FP };
	struct path path;

	if (!follow_to(arch, code, entry, pc, &path))
		return (struct rule){ RULE_NONE };
	/* Turn it round: from offsets to the stack pointer on entry, to offsets to a register now.
	 */
	bool by_fp = path.fp.base == BASE_SP && equal(path.fp, path.slot);
	struct value now = by_fp ? path.fp : path.sp;
	struct value place = { by_fp ? BASE_FP : BASE_SP, false, -now.offset };

	if (path.slot.base == BASE_SP && equal(path.in_slot, fp))
		fp = (struct value){ place.base, true, path.slot.offset - now.offset };
	return rule_for(arch, now.base == BASE_SP ? place : unknown, fp);
}

bool x86_reaches(const struct arch *arch, struct code *code, uint64_t from, uint64_t pc)
{
	return follow_to(arch, code, from, pc, &(struct path){ 0 });
}

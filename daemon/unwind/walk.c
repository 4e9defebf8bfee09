#include "daemon/unwind/walk.h"

#include <linux/perf_event.h>

#include "daemon/unwind/step.h"

/* A few milliseconds. What was worked out stays cached, so the next sample gets further. */
#define MAX_EFFORT 2000000
#define MAX_SCANNED_BYTES (16 * KIB)
#define ENTRY_CODE_BYTES 64
#define ENTRY_FRAME_BYTES 128
#define END_NOT_YET END_COUNT

struct walk {
	struct search search;
	const struct user_capture *capture;
	const struct space *space;
	const struct region *region; /* the last one found */
	struct walk_result *result;

	struct stack_copy stack;
	struct registers registers;
	uint64_t first_fp;
	bool is_return;	   /* the pc is a return address */
	bool needs_check;  /* it came from an inferred rule */
	bool sp_is_loose;  /* generated code may have moved its caller's stack pointer */
	bool sp_is_lost;   /* it is only known not to be lower */
	size_t chain_next; /* above 0 once the kernel's chain has taken over from the copy */
};

const char *walk_end_name(enum walk_end end)
{
	static const char *const names[END_COUNT] = {
		[END_ROOT] = "root",
		[END_COPY_LIMIT] = "deeper_than_copy",
		[END_COPY_SHORT] = "stack_not_in_memory",
		[END_OTHER_STACK] = "other_stack",
		[END_NO_RULE] = "no_unwind_data",
		[END_BAD_RULE] = "bad_unwind_data",
		[END_NO_MAPPING] = "unknown_address",
		[END_UNREADABLE] = "unreadable_binary",
		[END_FOREIGN] = "other_architecture",
		[END_TOO_DEEP] = "too_many_frames",
		[END_TOO_SLOW] = "too_much_work",
		[END_RECORDS_LOST] = "records_lost",
		[END_BRANCHES] = "lbr_too_shallow",
	};

	return names[end];
}

static bool locate(struct walk *walk, uint64_t address, struct place *place)
{
	const struct region *region = walk->region;

	if (!region || address < region->start || address >= region->end)
		region = space_find(walk->space, address);
	if (!region) {
		walk->search.asker->should_wait |= space_is_pending(walk->space);
		return false;
	}
	struct mapping *mapping = region->mapping;
	enum mapping_state state = mapping->state;

	if (state != MAPPING_BINARY)
		state = binaries_resolve(walk->search.rules->binaries, mapping, walk->search.asker);
	walk->region = region;
	*place = (struct place){ mapping, state, address };
	if (state != MAPPING_JIT)
		place->address = address - mapping->start + mapping->offset;
	return state != MAPPING_BINARY ||
	       layout_address(&mapping->binary->layout, place->address, &place->address);
}

static uint64_t code_address(const struct arch *arch, uint64_t pc)
{
	return arch->code_address ? arch->code_address(pc) : pc;
}

/* True unless it is certain that no call pushed this word. */
static bool may_be_return(struct walk *walk, uint64_t word)
{
	struct place place;

	if (walk->search.arch->word_bytes == 8)
		word = code_address(walk->search.arch, word);
	if (word < 4 * KIB || word - walk->stack.address < MIB || !locate(walk, word - 1, &place))
		return false;
	return place.state != MAPPING_BINARY ||
	       rules_follows_call(&walk->search, place.mapping, place.address + 1) != 0;
}

/* True if no frame can lie between the stack pointer and that address. */
static bool holds_no_frame(struct walk *walk, uint64_t end)
{
	const struct arch *arch = walk->search.arch;
	const struct registers *registers = &walk->registers;
	uint64_t address = registers->value[arch->sp], word;

	if (end - address > MAX_SCANNED_BYTES)
		return false;
	for (; address < end; address += arch->word_bytes) {
		walk->search.effort += 2;
		if (!stack_read(&walk->stack, address, arch->word_bytes, &word))
			return false;
		/* A runtime that moves a return address leaves the old copy behind. */
		if (word != registers->value[arch->pc] && may_be_return(walk, word))
			return false;
	}
	return true;
}

static bool fp_is_known(const struct walk *walk)
{
	return walk->registers.known & REGISTER_BIT(walk->search.arch->fp);
}

/* True if following the frame pointer skips no caller, whoever it belongs to. */
static bool fp_is_own(struct walk *walk)
{
	return !walk->chain_next && fp_is_known(walk) &&
	       holds_no_frame(walk, walk->registers.value[walk->search.arch->fp]);
}

/* Most runtimes keep frame pointers, so their code is read only where that is in doubt. */
static const struct rule *jit_rule(struct walk *walk, struct site site)
{
	const struct arch *arch = walk->search.arch;
	const struct rule *rule = rules_for_jit(&walk->search, site, false);

	/* A leaf may have its caller in the link register, and on 32-bit ARM layouts differ. */
	bool is_plain = arch->link == REGISTER_NONE || (site.is_return && arch->word_bytes == 8);

	if (!rule && is_plain && fp_is_own(walk))
		return &arch->frame_rule;
	if (!rule && !(rule = rules_for_jit(&walk->search, site, true)))
		return NULL;
	if (!walk->sp_is_loose || walk->chain_next || rule->cfa_register != arch->sp ||
	    !rule->keeps_chain || !fp_is_known(walk))
		return rule;
	/* An interpreter puts its locals between its caller's frame and the return address. */
	uint64_t frame_start =
		walk->registers.value[arch->fp] + arch->frame_rule.cfa_offset - rule->cfa_offset;
	return holds_no_frame(walk, frame_start) ? &arch->frame_rule : rule;
}

/*
 * Replays the kernel's walk in the copy, up to this frame's record. If it gets there, the kernel
 * read the same record and went on from it.
 */
static bool join_chain(struct walk *walk)
{
	const struct arch *arch = walk->search.arch;
	const struct user_capture *capture = walk->capture;
	uint64_t fp = walk->first_fp, pc;

	for (size_t next = 1; fp_is_known(walk) && next < capture->chain_depth; next++) {
		if (fp == walk->registers.value[arch->fp]) {
			walk->chain_next = next;
			return true;
		}
		if (!stack_read(&walk->stack, fp + arch->word_bytes, arch->word_bytes, &pc) ||
		    code_address(arch, pc) != code_address(arch, capture->chain[next]) ||
		    !stack_read(&walk->stack, fp, arch->word_bytes, &fp))
			break;
	}
	return false;
}

static enum walk_end copy_end(const struct walk *walk, const struct rule *rule)
{
	const struct arch *arch = walk->search.arch;
	uint8_t base =
		rule->kind == RULE_OFFSETS && !walk->chain_next ? rule->cfa_register : arch->sp;

	if (walk->registers.value[base] - walk->stack.address > 8 * MIB)
		return END_OTHER_STACK;
	return walk->stack.bytes > CAPTURE_STACK_BYTES - 4 * KIB ? END_COPY_LIMIT : END_COPY_SHORT;
}

/* Whether the frame pointer points at the record of the frame that was entered last. */
static bool keeps_chain(struct walk *walk, const struct rule *rule)
{
	const struct arch *arch = walk->search.arch;
	const struct place *place = &walk->result->places[walk->result->depth - 1];
	int offset;

	if (rule->keeps_chain || !arch->sets_fp)
		return rule->keeps_chain;
	return walk->is_return && place->state == MAPPING_BINARY &&
	       rule_find(rule, arch->fp, &offset) &&
	       rule_saves_at(rule, arch->link, offset + arch->word_bytes) &&
	       rules_sets_fp(&walk->search, place->mapping, place->address);
}

/* After a step by the frame pointer, a rule that counts from the stack pointer needs it back. */
static bool regain_sp(struct walk *walk, const struct rule *rule)
{
	const struct arch *arch = walk->search.arch;
	uint64_t *values = walk->registers.value;
	int offset;

	if (rule->kind == RULE_OFFSETS && rule->cfa_register != arch->sp)
		return true;
	if (!fp_is_known(walk) || !rule_find(rule, arch->fp, &offset) || !keeps_chain(walk, rule))
		return false;
	values[arch->sp] = values[arch->fp] - offset - rule->cfa_offset;
	return true;
}

static enum walk_end follow_chain(struct walk *walk, const struct rule *rule)
{
	if (!keeps_chain(walk, rule) || rule->is_unproven ||
	    (!walk->chain_next && !join_chain(walk)) ||
	    walk->chain_next == walk->capture->chain_depth)
		return copy_end(walk, rule);
	walk->registers.value[walk->search.arch->pc] = walk->capture->chain[walk->chain_next++];
	return END_NOT_YET;
}

static enum walk_end step(struct walk *walk, const struct rule *rule)
{
	const struct arch *arch = walk->search.arch;
	struct registers *registers = &walk->registers;
	uint64_t sp = registers->value[arch->sp];

	if (rule->kind == RULE_ROOT)
		return END_ROOT;
	if (rule->kind == RULE_NONE)
		return END_NO_RULE;
	if (rule->may_be_early && walk->result->depth == 1 && walk->capture->is_in_kernel)
		return END_NO_RULE;
	if (walk->chain_next)
		return follow_chain(walk, rule);
	if ((rule->is_unproven && !fp_is_own(walk)) || (walk->sp_is_lost && !regain_sp(walk, rule)))
		return END_NO_RULE;

	enum step_result result =
		rule_apply(arch, rule, &walk->stack, registers, &walk->search.effort);
	if (result == STEP_PAST_COPY)
		return follow_chain(walk, rule);
	/* A function that made a call has a frame. Anything else would go round in circles. */
	bool is_stuck =
		walk->is_return && !rule->is_signal_frame && registers->value[arch->sp] == sp;
	if (result == STEP_FAILED || is_stuck)
		return rule->is_inferred ? END_NO_RULE : END_BAD_RULE;
	return END_NOT_YET;
}

static bool is_foreign(const struct walk *walk, const struct place *place)
{
	const struct layout *layout = &place->mapping->binary->layout;

	return layout->machine != walk->search.arch->machine ||
	       layout->word_bytes != walk->search.arch->word_bytes;
}

/* Adds the frame at the pc, if it holds up, and finds its rule. */
static enum walk_end enter(struct walk *walk, const struct rule **rule)
{
	struct walk_result *result = walk->result;
	struct place *place = &result->places[result->depth];
	const struct arch *arch = walk->search.arch;
	uint64_t pc = code_address(arch, walk->registers.value[arch->pc]);

	if (!locate(walk, pc - walk->is_return, place))
		return walk->needs_check ? END_NO_RULE : END_NO_MAPPING;
	struct site site = { place->address + walk->is_return, walk->is_return,
			     place->state == MAPPING_JIT,
			     (walk->registers.value[arch->pc] ^ pc) & 1 };

	if (arch->link != REGISTER_NONE && (walk->registers.known & REGISTER_BIT(arch->link))) {
		uint64_t link = walk->registers.value[arch->link];

		if (link >= walk->region->start && link < walk->region->end)
			site.link = site.pc + (link - pc);
	}
	if (site.is_jit) {
		result->depth++;
		return (*rule = jit_rule(walk, site)) ? END_NOT_YET : END_NO_RULE;
	}
	if (place->state != MAPPING_BINARY || is_foreign(walk, place)) {
		result->depth += !walk->needs_check;
		return place->state == MAPPING_BINARY ? END_FOREIGN : END_UNREADABLE;
	}
	int follows_call = walk->needs_check ? rules_follows_call(&walk->search, place->mapping,
								  site.pc | site.is_thumb)
					     : 1;
	*rule = rules_for_binary(&walk->search, place->mapping, &site);
	bool is_planted = *rule && (*rule)->is_planted;
	if (follows_call != 1 && !is_planted)
		return follows_call ? END_UNREADABLE : END_NO_RULE;
	if (is_planted)
		place->address = site.pc;
	result->depth++;
	return *rule ? END_NOT_YET : END_UNREADABLE;
}

/* The hardware recorded where each call in progress was made, as far as it had room. */
static enum walk_end walk_branches(struct walk *walk)
{
	struct walk_result *result = walk->result;
	const struct rule *rule = NULL;
	enum walk_end end = enter(walk, &rule);

	for (size_t i = 0; i < walk->capture->branch_count && result->depth == i + 1; i++) {
		if (result->depth == WALK_MAX_FRAMES)
			return END_TOO_DEEP;
		rule = NULL;
		walk->registers.value[walk->search.arch->pc] = walk->capture->branches[i].from;
		end = enter(walk, &rule);
	}
	if (end == END_NO_MAPPING)
		return end;
	return rule && rule->kind == RULE_ROOT ? END_ROOT : END_BRANCHES;
}

static enum walk_end walk_frames(struct walk *walk)
{
	while (walk->result->depth < WALK_MAX_FRAMES) {
		const struct rule *rule;
		enum walk_end end = enter(walk, &rule);

		if (end != END_NOT_YET || (end = step(walk, rule)) != END_NOT_YET)
			return end;
		if (walk->search.effort > MAX_EFFORT)
			return END_TOO_SLOW;
		walk->is_return = !rule->is_signal_frame;
		/* A frame pointer gives the return address, but only a guess at the stack pointer.
		 */
		bool used_guess = walk->sp_is_loose && !rule->keeps_chain;
		walk->needs_check = (rule->is_inferred || used_guess) && walk->is_return;
		walk->sp_is_lost = rule->loses_sp;
		walk->sp_is_loose =
			rule->is_inferred && rule->cfa_register == walk->search.arch->fp;
	}
	return END_TOO_DEEP;
}

static bool load(const struct arch *arch, const struct user_capture *capture,
		 struct registers *registers)
{
	if (!arch || !capture->pc)
		return arch && arch->load(capture, registers);
	*registers = (struct registers){ .known = REGISTER_BIT(arch->pc) | REGISTER_BIT(arch->sp) };
	registers->value[arch->pc] = capture->pc;
	registers->value[arch->sp] = capture->sp;
	return true;
}

/* Whether the last frame is the entry point's, with a stack pointer that is more than a guess. */
static bool is_at_entry(const struct walk *walk)
{
	const struct place *place = &walk->result->places[walk->result->depth - 1];

	return !walk->chain_next && !walk->sp_is_lost && !walk->sp_is_loose &&
	       place->state == MAPPING_BINARY &&
	       place->address - place->mapping->binary->layout.entry < ENTRY_CODE_BYTES;
}

void walk_user(struct rules *rules, const struct user_capture *capture, const struct space *space,
	       struct asker *asker, struct walk_result *result)
{
	const struct arch *arch = arch_for_abi(capture->abi);
	struct walk walk = {
		{ rules, arch, asker, space->image }, capture, space, .result = result
	};

	result->depth = 0;
	result->stack_top = 0;
	result->end = END_FOREIGN;
	if (!load(arch, capture, &walk.registers))
		return;
	asker->word_bytes = arch->word_bytes;
	walk.stack = (struct stack_copy){ capture->stack, walk.registers.value[arch->sp],
					  capture->stack_bytes };
	walk.first_fp = walk.registers.value[arch->fp];
	result->end = capture->branches ? walk_branches(&walk) : walk_frames(&walk);
	if (result->end == END_ROOT && !capture->branches && is_at_entry(&walk))
		result->stack_top = walk.registers.value[arch->sp] + ENTRY_FRAME_BYTES;
}

struct walk_start walk_start(const struct user_capture *capture)
{
	const struct arch *arch = arch_for_abi(capture->abi);
	struct registers registers;

	if (!load(arch, capture, &registers))
		return (struct walk_start){ 0 };
	return (struct walk_start){ registers.value[arch->pc], registers.value[arch->sp] };
}

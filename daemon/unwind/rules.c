#include "daemon/unwind/rules.h"

#include <string.h>

#include "daemon/unwind/arm_exidx.h"
#include "daemon/unwind/cache.h"
#include "daemon/unwind/jitcode.h"
#include "daemon/unwind/row.h"

/* Generated code is replaced without notice, so its rules are kept for no longer than this. */
#define JIT_RULE_NS (30 * NS_PER_S)

/* Reads a binary's code, and remembers whether any of it was missing. */
struct binary_code {
	struct code code;
	struct search *search;
	struct mapping *mapping;
	struct contents *contents;
	const struct code_chunk *chunk;
	struct asker asker;
};

void rules_init(struct rules *rules, struct binaries *binaries)
{
	*rules = (struct rules){ binaries, rule_cache_new(), cfi_reader_new(), jit_windows_new() };
}

void rules_deinit(struct rules *rules)
{
	rule_cache_free(rules->cache);
	cfi_reader_free(rules->cfi);
	jit_windows_free(rules->windows);
}

static size_t read_code(struct code *code, uint64_t address, void *buffer, size_t bytes)
{
	struct binary_code *source = (struct binary_code *)code;
	const struct segment *segment = layout_segment(&source->mapping->binary->layout, address);
	size_t done = 0;

	code->effort++;
	if (!segment)
		return 0;
	bytes = MIN(bytes, segment->bytes - (address - segment->address));
	while (done < bytes) {
		uint64_t offset = segment->offset + (address - segment->address) + done;

		if (!source->chunk || offset - source->chunk->offset >= CODE_CHUNK_BYTES)
			source->chunk =
				binaries_code(source->search->rules->binaries, source->mapping,
					      source->contents, offset, &source->asker);
		if (!source->chunk || offset - source->chunk->offset >= source->chunk->bytes)
			break;
		size_t skipped = offset - source->chunk->offset;
		size_t piece = MIN(bytes - done, source->chunk->bytes - skipped);

		memcpy((char *)buffer + done, source->chunk->data + skipped, piece);
		done += piece;
	}
	return done;
}

static void source_open(struct binary_code *source, struct search *search, struct mapping *mapping)
{
	*source = (struct binary_code){
		.code = { read_code, mapping->binary->layout.entry },
		.search = search,
		.mapping = mapping,
		.asker = *search->asker,
	};
	source->asker.should_wait = source->asker.went_without = false;
	source->contents = binaries_contents(search->rules->binaries, mapping, &source->asker);
	search->rules->misses++;
}

/* False if anything was missing, in which case what was concluded does not count. */
static bool source_close(struct binary_code *source)
{
	struct search *search = source->search;

	contents_put(source->contents);
	search->effort += 8 * source->code.effort;
	search->asker->should_wait |= source->asker.should_wait;
	search->asker->went_without |= source->asker.went_without;
	return !source->asker.should_wait && !source->asker.went_without;
}

static bool find_fde(struct binary_code *source, uint64_t address, struct fde *fde)
{
	const struct tables *tables = &source->contents->tables;

	if (fde_index_find(&tables->eh_frame, address, fde) ||
	    fde_index_find(&tables->debug_frame, address, fde))
		return true;
	tables = binaries_debug_tables(source->search->rules->binaries, source->mapping,
				       source->contents, &source->asker);
	return tables && fde_index_find(&tables->debug_frame, address, fde);
}

/*
 * A return address just past a function is either that of a call that never returns, or was planted
 * there, as makecontext() does, and belongs to whatever comes next.
 */
static struct rule_span from_cfi(struct binary_code *source, const struct fde *fde,
				 struct site site)
{
	struct search *search = source->search;
	const struct arch *arch = search->arch;
	uint64_t address = site.pc - site.is_return;

	if (site.is_return && site.pc == fde->end && !fde->is_signal_frame) {
		struct asker before = source->asker;
		struct rule planted = { RULE_NONE };

		if (!arch->follows_call(arch, &source->code, site.pc | site.is_thumb))
			planted = arch->infer(arch, &source->code, site);
		source->asker.went_without = before.went_without;
		if (planted.is_planted)
			return (struct rule_span){ planted, address, address + 1 };
	}
	struct rule_span span = cfi_rule(search->rules->cfi, arch, fde, address, &search->effort);

	if (address + 1 == fde->end)
		span.start = address;
	else
		span.end = MIN(span.end, fde->end - 1);
	return span;
}

static bool mend_cfi(struct search *search, const struct fde *fde, uint64_t address,
		     struct rule_span *span)
{
	const struct arch *arch = search->arch;

	if (address != fde->start)
		return arch->mend(&span->rule);
	/* The row that gives the fault away comes after the landing pad. */
	struct rule next =
		cfi_rule(search->rules->cfi, arch, fde, address + 4, &search->effort).rule;

	if (!arch->mend(&next)) {
		rule_deinit(&next);
		return false;
	}
	rule_deinit(&span->rule);
	*span = (struct rule_span){ next, address, address + 1 };
	return true;
}

/*
 * On ARM, clang's CFI and that of much assembly hold only at calls. On 32-bit ARM, gcc's skips
 * steps of a long epilogue, and glibc gives an empty entry to assembly of any kind.
 */
static struct rule_span from_checked_cfi(struct binary_code *source, const struct fde *fde,
					 struct site site)
{
	struct search *search = source->search;
	const struct arch *arch = search->arch;
	struct rule_span span = from_cfi(source, fde, site), body = { span.rule };

	if (!arch->refine || (arch->mend && mend_cfi(search, fde, site.pc - site.is_return, &span)))
		return span;
	enum row_coverage coverage = row_coverage(fde, &search->effort);
	if (coverage != ROWS_PROLOGUE && arch->word_bytes == 8)
		return span;
	span.start = site.pc - site.is_return;
	span.end = span.start + 1;
	if (site.is_return || span.rule.kind != RULE_OFFSETS)
		return span;
	if (coverage == ROWS_PROLOGUE) {
		body.rule =
			cfi_rule(search->rules->cfi, arch, fde, fde->end - 1, &search->effort).rule;
		body.start = fde->start;
		body.end = fde->end;
	}
	span.rule = arch->refine(arch, &source->code, site, &body);
	rule_deinit(&body.rule);
	return span;
}

static struct rule_span derive(struct binary_code *source, struct site site)
{
	const struct tables *tables = &source->contents->tables;
	const struct arch *arch = source->search->arch;
	uint64_t address = site.pc - site.is_return;
	struct rule_span span = { .start = address, .end = address + 1 };
	const struct go_row *row = tables_go_row(tables, address);
	struct exidx_entry entry;
	struct fde fde;

	if (row) {
		span.rule = arch->go_rule(arch, *row, site);
		if (!row->writes_sp && !row->starts_stack) {
			span.start = tables->base + row[0].start;
			span.end = tables->base + row[1].start;
		}
	} else if (find_fde(source, address, &fde)) {
		span = from_checked_cfi(source, &fde, site);
	} else if (exidx_find(&tables->exidx, address, &entry) && arch == &arch_arm) {
		span.rule = arm_exidx_rule_at(&entry, &source->code, site);
	} else {
		span.rule = arch->infer(arch, &source->code, site);
	}
	return span;
}

const struct rule *rules_for_binary(struct search *search, struct mapping *mapping,
				    const struct site *site)
{
	uint64_t owner = mapping->binary->serial, address = site->pc - site->is_return;
	const struct rule *rule = rule_cache_find(search->rules->cache, owner, address);
	struct rule_span span = { 0 };
	struct binary_code source;

	if (rule)
		return rule;
	source_open(&source, search, mapping);
	if (source.contents)
		span = derive(&source, *site);
	if (source_close(&source))
		return rule_cache_add(search->rules->cache, owner, address, &span);
	rule_deinit(&span.rule);
	return NULL;
}

const struct rule *rules_for_jit(struct search *search, struct site site, bool may_fetch)
{
	struct rules *rules = search->rules;
	uint64_t epoch = (uint16_t)(search->asker->now_ns / JIT_RULE_NS);
	uint64_t owner = UINT64_C(1) << 47 | (search->image & INT32_MAX) << 16 | epoch;
	uint64_t address = site.pc - site.is_return;
	const struct rule *rule = rule_cache_find(rules->cache, owner, address);

	if (rule || !may_fetch)
		return rule;
	struct code *code = jit_windows_find(rules->windows, search->image, site.pc, search->asker);
	if (!code)
		return NULL;
	struct rule_span span = { search->arch->infer(search->arch, code, site), address,
				  address + 1 };

	rules->misses++;
	search->effort += 8 * code->effort;
	return rule_cache_add(rules->cache, owner, address, &span);
}

int rules_follows_call(struct search *search, struct mapping *mapping, uint64_t pc)
{
	uint64_t owner = mapping->binary->serial;
	int follows = rule_cache_find_call(search->rules->cache, owner, pc);
	struct binary_code source;

	if (follows >= 0)
		return follows;
	source_open(&source, search, mapping);
	follows = source.contents && search->arch->follows_call(search->arch, &source.code, pc);
	if (!source_close(&source))
		return -1;
	rule_cache_add_call(search->rules->cache, owner, pc, follows);
	return follows;
}

bool rules_sets_fp(struct search *search, struct mapping *mapping, uint64_t address)
{
	uint64_t owner = mapping->binary->serial;
	int sets = rule_cache_find_call(search->rules->cache, owner, ~address);
	struct binary_code source;
	struct fde fde;

	if (sets >= 0)
		return sets;
	source_open(&source, search, mapping);
	sets = source.contents && find_fde(&source, address, &fde) &&
	       search->arch->sets_fp(&source.code, fde.start, fde.end);
	if (!source_close(&source))
		return false;
	rule_cache_add_call(search->rules->cache, owner, ~address, sets);
	return sets;
}

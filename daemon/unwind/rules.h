/* Finds the rule for a place: in the cache, then Go's table, CFI, and last the instructions. */
#pragma once

#include "daemon/binary/binaries.h"
#include "daemon/unwind/arch.h"

/* One worker's. */
struct rules {
	struct binaries *binaries;
	struct rule_cache *cache;
	struct cfi_reader *cfi;
	struct jit_windows *windows;
	uint64_t misses;
};

/* One walk's. */
struct search {
	struct rules *rules;
	const struct arch *arch;
	struct asker *asker;
	uint64_t image;
	int64_t effort;
};

void rules_init(struct rules *rules, struct binaries *binaries);
void rules_deinit(struct rules *rules);

/*
 * The site is in the addresses of the mapping's binary. The rule lives until the next search.
 * NULL if what it takes is not at hand; the asker then says whether it is coming.
 */
const struct rule *rules_for_binary(struct search *search, struct mapping *mapping,
				    const struct site *site);

/* The same for generated code. Without `may_fetch`, only the cache is asked. */
const struct rule *rules_for_jit(struct search *search, struct site site, bool may_fetch);

/* Whether a call ends at that address of the binary: 1, 0, or -1 if the code is not at hand. */
int rules_follows_call(struct search *search, struct mapping *mapping, uint64_t pc);

/* True if the function at that address is known to point the frame pointer at its record. */
bool rules_sets_fp(struct search *search, struct mapping *mapping, uint64_t address);

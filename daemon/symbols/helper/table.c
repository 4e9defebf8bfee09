/*
 * A name covers the bytes that its symbol's size says, and no others. Assembly often leaves the
 * size out. Such a symbol gets the extent of its unwind entry, or, where the table still has its
 * local symbols and so lists every function, the bytes up to the next symbol.
 */
#include "daemon/symbols/helper/table.h"

static unsigned underscores(const struct symbol *symbol)
{
	unsigned count = 0;

	/* The vDSO's plain names are also those of their callers in the C library. */
	if (symbol->length > 7 && !memcmp(symbol->name, "__vdso_", 7))
		return 0;
	while (count < symbol->length && symbol->name[count] == '_')
		count++;
	return count;
}

bool symbol_is_better(const struct symbol *a, const struct symbol *b)
{
	int order = COMPARE(a->flags & ~SYMBOL_WEAK, b->flags & ~SYMBOL_WEAK);

	order = order ?: COMPARE(underscores(a), underscores(b));
	order = order ?: COMPARE(a->flags, b->flags);
	order = order ?: COMPARE(a->length, b->length);
	return (order ?: memcmp(a->name, b->name, a->length)) < 0;
}

/* By start; then the wider first, and those without a size last. */
static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	if (a->start != b->start)
		return COMPARE(a->start, b->start);
	return COMPARE(a->flags >= SYMBOL_UNSIZED, b->flags >= SYMBOL_UNSIZED)
		       ?: COMPARE(b->end, a->end);
}

static uint64_t unsized_end(const struct table *table, const struct extents *extents,
			    const struct symbol *symbol, uint64_t next_start)
{
	uint64_t end = MIN(symbol->end, next_start);
	struct range function;
	bool has_entry = extents_find(extents, symbol->start, &function);

	if (table->has_locals || (has_entry && function.start == symbol->start))
		return MIN(end, function.end);
	return symbol->start;
}

static void settle_sizes(struct table *table, Elf *elf)
{
	struct symbol *symbols = table->symbols.items;
	size_t count = table->symbols.count, next = 0;
	uint64_t covered = 0;
	struct extents extents;

	extents_init(&extents, elf);
	for (struct symbol *symbol = symbols; symbol < symbols + count; symbol++) {
		while (next < count && symbols[next].start <= symbol->start)
			next++;
		if (symbol->flags < SYMBOL_UNSIZED)
			covered = MAX(covered, symbol->end);
		else if ((symbol->flags & SYMBOL_BOUNDARY) || symbol->start < covered)
			symbol->end = symbol->start;
		else
			symbol->end = unsized_end(table, &extents, symbol,
						  next < count ? symbols[next].start : UINT64_MAX);
	}
}

/* Leaves the best name of each extent. */
static void settle_aliases(struct table *table)
{
	struct symbol *kept = NULL;

	ARRAY_FOREACH (symbol, table->symbols) {
		if (symbol->end <= symbol->start)
			continue;
		if (!kept || kept->start != symbol->start || kept->end != symbol->end) {
			kept = kept ? kept + 1 : table->symbols.items;
			*kept = *symbol;
		} else if (symbol_is_better(symbol, kept)) {
			*kept = *symbol;
		}
	}
	table->symbols.count = kept ? kept + 1 - table->symbols.items : 0;
}

void table_write(struct table *table, Elf *elf, emit_fn *emit)
{
	struct chunk_writer writer = { .emit = emit };
	ARRAY(const struct symbol *) open = { 0 };
	uint64_t at = 0;

	if (!table->symbols.count)
		return;
	ARRAY_SORT(table->symbols, compare_symbols);
	settle_sizes(table, elf);
	settle_aliases(table);

	/* Where symbols nest, the one that began last names the bytes. */
	for (size_t i = 0; i <= table->symbols.count; i++) {
		const struct symbol *next = &table->symbols.items[i];
		uint64_t limit = i < table->symbols.count ? next->start : UINT64_MAX;

		while (open.count && at < limit) {
			const struct symbol *inner = open.items[open.count - 1];
			uint64_t end = MIN(inner->end, limit);

			if (end > at)
				chunk_writer_add(&writer, at, end, inner->name, inner->length);
			at = MAX(at, end);
			open.count -= inner->end <= limit;
		}
		at = limit;
		ARRAY_PUSH(open, next);
	}
	chunk_writer_finish(&writer);
	free(open.items);
}

void table_deinit(struct table *table)
{
	ARRAY_FOREACH (text, table->owned)
		free(*text);
	free(table->owned.items);
	free(table->symbols.items);
}

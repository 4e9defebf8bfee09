#include "daemon/runtime/jit_table.h"

#include <search.h>
#include <utlist.h>

#include "common/util.h"
#include "daemon/runtime/jit.h"

/* The tree's node, and the allocator's share of both. */
#define OVERHEAD_BYTES 48

int jit_range_compare(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return a[1] <= b[0] ? -1 : a[0] >= b[1];
}

static struct jit_range *find(const struct jit_table *table, uint64_t start, uint64_t end)
{
	const uint64_t key[] = { start, end };
	struct jit_range **node = start < end ? tfind(key, &table->tree, jit_range_compare) : NULL;

	return node ? *node : NULL;
}

static size_t range_bytes(const struct jit_range *range)
{
	return sizeof(*range) + strlen(range->name) + OVERHEAD_BYTES;
}

static struct jit_range **list_of(const struct jit_range *range)
{
	return range->hot ? &range->table->pool->hot : &range->table->pool->cold;
}

static void insert(const struct jit_range *model, struct text name)
{
	struct jit_range *range = xcalloc(1, sizeof(*range) + name.bytes + 1);

	*range = *model;
	memcpy(range->name, name.start, name.bytes);
	range->name[name.bytes] = '\0';
	if (!tsearch(range, &range->table->tree, jit_range_compare))
		abort();
	DL_APPEND(*list_of(range), range);
	range->table->pool->bytes += range_bytes(range);
	range->table->pool->ranges++;
}

static void discard(struct jit_range *range)
{
	tdelete(range, &range->table->tree, jit_range_compare);
	DL_DELETE(*list_of(range), range);
	range->table->pool->bytes -= range_bytes(range);
	range->table->pool->ranges--;
	free(range);
}

/* Returns whether anything but `name` was there. */
static bool erase(struct jit_table *table, uint64_t start, uint64_t end, struct text name)
{
	bool replaced = false;

	for (struct jit_range *range; (range = find(table, start, end));) {
		struct jit_range rest = *range;

		replaced |= !text_equals(name, range->name);
		if (range->start < start) {
			range->end = start;
			rest.start = end;
			if (rest.start < rest.end)
				insert(&rest, (struct text){ range->name, strlen(range->name) });
		} else if (range->end > end) {
			range->start = end;
		} else {
			discard(range);
		}
	}
	return replaced;
}

static void evict(struct jit_pool *pool)
{
	while (pool->bytes > pool->limit_bytes) {
		struct jit_range *range = pool->cold ? pool->cold : pool->hot;

		range->table->has_gaps = true;
		pool->evicted++;
		discard(range);
	}
}

void jit_table_add(struct jit_table *table, const struct jit_entry *entry, int64_t since_ns,
		   bool hot)
{
	struct jit_range range = { entry->start, entry->end, .table = table, .hot = hot };
	char moved_name[JIT_NAME_MAX_BYTES];
	struct text name = entry->name;

	if (entry->moved_from) {
		const struct jit_range *old = find(table, entry->moved_from, entry->moved_from + 1);

		name = (struct text){ moved_name, old ? strlen(old->name) : 0 };
		memcpy(moved_name, old ? old->name : "", name.bytes);
	}
	if (erase(table, entry->start, entry->end, name))
		range.since_ns = since_ns;
	if (name.bytes)
		insert(&range, name);
	evict(table->pool);
}

const char *jit_table_name(struct jit_table *table, uint64_t address, int64_t time_ns)
{
	struct jit_range *range = find(table, address, address + 1);

	if (!range || time_ns < range->since_ns)
		return NULL;
	DL_DELETE(*list_of(range), range);
	range->hot = true;
	DL_APPEND(table->pool->hot, range);
	return range->name;
}

void jit_table_clear(struct jit_table *table, void (*was_hot)(void *context, uint64_t address),
		     void *context)
{
	for (struct jit_range *range; (range = find(table, 0, UINT64_MAX));) {
		if (range->hot && was_hot)
			was_hot(context, range->start);
		discard(range);
	}
	table->has_gaps = false;
}

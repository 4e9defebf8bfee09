#include "daemon/process/space.h"

#include <string.h>

#include "daemon/runtime/jit.h"

static _Atomic uint64_t last_image;

/* The first region that ends above the address. */
static size_t regions_search(const struct regions *regions, uint64_t address)
{
	size_t low = 0, high = regions->list.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (regions->list.items[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static const struct region *regions_find(const struct regions *regions, uint64_t address)
{
	size_t index = regions_search(regions, address);

	if (index == regions->list.count || regions->list.items[index].start > address)
		return NULL;
	return &regions->list.items[index];
}

static void insert_at(struct regions *regions, size_t index, struct region region)
{
	ARRAY_RESERVE(regions->list, regions->list.count + 1);
	struct region *place = &regions->list.items[index];

	memmove(place + 1, place, (regions->list.count++ - index) * sizeof(*place));
	*place = region;
	mapping_get(region.mapping);
}

void regions_cut(struct regions *regions, uint64_t start, uint64_t end)
{
	size_t first = regions_search(regions, start);

	if (first == regions->list.count)
		return;
	if (regions->list.items[first].start < start) {
		struct region upper = regions->list.items[first];

		regions->list.items[first++].end = start;
		upper.start = end;
		if (upper.end > end)
			insert_at(regions, first, upper);
	}
	struct region *items = regions->list.items;
	size_t last = first;

	for (; last < regions->list.count && items[last].end <= end; last++)
		mapping_put(items[last].mapping);
	if (last < regions->list.count)
		items[last].start = MAX(items[last].start, end);
	memmove(items + first, items + last, (regions->list.count - last) * sizeof(*items));
	regions->list.count -= last - first;
}

void regions_insert(struct regions *regions, struct mapping *mapping)
{
	regions_cut(regions, mapping->start, mapping->end);
	size_t index = regions_search(regions, mapping->start);
	struct region *below = index ? &regions->list.items[index - 1] : NULL;

	/* A JIT maps its code page by page. */
	if (below && below->end == mapping->start && below->mapping->state == MAPPING_JIT &&
	    mapping->state == MAPPING_JIT)
		below->end = mapping->end;
	else
		insert_at(regions, index, (struct region){ mapping->start, mapping->end, mapping });
}

void regions_deinit(struct regions *regions)
{
	ARRAY_FOREACH (region, regions->list)
		mapping_put(region->mapping);
	free(regions->list.items);
	*regions = (struct regions){ 0 };
}

struct snapshot *snapshot_new(pid_t pid, uint64_t image)
{
	struct snapshot *snapshot = NEW(struct snapshot);

	*snapshot = (struct snapshot){ .references = 1, .pid = pid, .image = image };
	return snapshot;
}

struct snapshot *snapshot_get(struct snapshot *snapshot)
{
	if (snapshot)
		snapshot->references++;
	return snapshot;
}

void snapshot_put(struct snapshot *snapshot)
{
	if (!snapshot || --snapshot->references)
		return;
	regions_deinit(&snapshot->regions);
	free(snapshot);
}

struct space *space_new(struct jit_process *jit)
{
	struct space *space = NEW(struct space);

	*space = (struct space){ .references = 1, .image = ++last_image, .jit = jit };
	return space;
}

void space_inherit(struct space *space, const struct space *from)
{
	ARRAY_RESERVE(space->recorded.list, from->recorded.list.count);
	ARRAY_FOREACH (region, from->recorded.list)
		insert_at(&space->recorded, space->recorded.list.count, *region);
	space->snapshot = snapshot_get(from->snapshot);
	space->stack_top = from->stack_top;
}

struct space *space_edit(struct space **space)
{
	struct space *shared = *space;

	shared->first_sample_ns = 0;
	if (shared->references == 1)
		return shared;
	*space = space_new(jit_process_get(shared->jit));
	(*space)->image = shared->image;
	memcpy((*space)->relatives, shared->relatives, sizeof(shared->relatives));
	space_inherit(*space, shared);
	space_put(shared);
	return *space;
}

struct space *space_get(struct space *space)
{
	space->references++;
	return space;
}

void space_put(struct space *space)
{
	if (!space || --space->references)
		return;
	regions_deinit(&space->recorded);
	snapshot_put(space->snapshot);
	jit_process_put(space->jit);
	free(space);
}

const struct region *space_find(const struct space *space, uint64_t address)
{
	const struct region *region = regions_find(&space->recorded, address);

	if (!region && space->snapshot && space->snapshot->state == SNAPSHOT_READY)
		return regions_find(&space->snapshot->regions, address);
	return region;
}

bool space_is_pending(const struct space *space)
{
	return space->snapshot && space->snapshot->state == SNAPSHOT_READING;
}

/* Reads a file by virtual address, which works without section headers too. */
#include <dwarf.h>

#include "daemon/symbols/helper/table.h"

#define MAX_SEGMENTS 128

static size_t segment_count(Elf *elf)
{
	size_t count;

	return elf_getphdrnum(elf, &count) ? 0 : MIN(count, MAX_SEGMENTS);
}

bool image_segment(Elf *elf, uint32_t type, GElf_Phdr *header)
{
	for (size_t i = 0, count = segment_count(elf); i < count; i++) {
		if (gelf_getphdr(elf, i, header) && header->p_type == type)
			return true;
	}
	return false;
}

struct cursor image_at(Elf *elf, uint64_t address)
{
	size_t size = 0;
	const char *file = elf_rawfile(elf, &size);
	GElf_Phdr header;

	for (size_t i = 0, count = segment_count(elf); file && i < count; i++) {
		if (!gelf_getphdr(elf, i, &header) || header.p_type != PT_LOAD ||
		    address - header.p_vaddr >= header.p_filesz || header.p_offset > size)
			continue;
		return cursor_at(file + header.p_offset,
				 MIN(header.p_filesz, size - header.p_offset),
				 address - header.p_vaddr);
	}
	return cursor_at(NULL, 0, 1);
}

void extents_init(struct extents *extents, Elf *elf)
{
	/* Every linker writes these encodings. */
	static const uint8_t usual[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					 DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	GElf_Phdr header;

	*extents = (struct extents){ .elf = elf };
	if (!image_segment(elf, PT_GNU_EH_FRAME, &header) || !header.p_filesz)
		return;
	extents->base = header.p_vaddr;
	extents->entries = image_at(elf, header.p_vaddr);
	const uint8_t *encodings = cursor_take(&extents->entries, 8);
	uint32_t count = cursor_u32(&extents->entries);

	if (encodings && !memcmp(encodings, usual, sizeof(usual)))
		extents->count = MIN(count, cursor_left(&extents->entries) / 8);
}

static uint64_t entry_field(const struct extents *extents, uint64_t index, unsigned field)
{
	struct cursor entry = extents->entries;

	cursor_take(&entry, 8 * index + 4 * field);
	return extents->base + cursor_int(&entry, 4);
}

bool extents_find(const struct extents *extents, uint64_t address, struct range *range)
{
	uint64_t low = 0, high = extents->count;

	while (low < high) {
		uint64_t middle = low + (high - low) / 2;

		if (entry_field(extents, middle, 0) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	*range = (struct range){ address,
				 low < extents->count ? entry_field(extents, low, 0) : UINT64_MAX };
	if (!low)
		return false;
	uint64_t start = entry_field(extents, low - 1, 0);
	uint64_t fields = entry_field(extents, low - 1, 1) + 8;
	struct cursor entry = image_at(extents->elf, fields);

	/* If the start reads right as 4 relative bytes, the length has that width too. */
	if (fields + cursor_int(&entry, 4) != start)
		return false;
	uint64_t end = start + cursor_u32(&entry);
	if (address >= end)
		return false;
	*range = (struct range){ start, end };
	return true;
}

/*
 * Finds the source lines and inlined functions of a set of addresses. It goes by each unit's own
 * ranges, since clang and Go write no .debug_aranges, and walks a unit once for all its addresses.
 */
#include <dwarf.h>
#include <elfutils/libdw.h>

#include "daemon/binary/debugfile_facts.h"
#include "daemon/binary/sections.h"
#include "daemon/symbols/helper/tasks.h"

#define MAX_NESTING 1024
#define MAX_SECTION_BYTES GIB
#define COMPRESSED_WITH_ZSTD 2

/* The linker moves the code that it discards to address 0 or 1. */
#define FIRST_ADDRESS 2

struct target {
	Dwarf_Off unit; /* the one that claimed the address, plus 1 */
	ARRAY(Dwarf_Die) scopes;
};

struct search {
	const uint64_t *addresses;
	struct target *targets;
	size_t count;
	Dwarf_Off unit;
	const Dwarf_Die *holder;
	ARRAY(size_t) claimed;
	ARRAY(void *) owned;
};

/* elfutils reads zstd sections only from 0.189 on. */
static void unpack_zstd(struct search *search, Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	size_t skip = gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT);
	Elf_Data *data = elf_getdata(section, NULL);
	GElf_Chdr packing;

	if (!data || data->d_size < skip || !gelf_getchdr(section, &packing) ||
	    packing.ch_type != COMPRESSED_WITH_ZSTD || packing.ch_size > MAX_SECTION_BYTES ||
	    elf_compress(section, 0, 0) > 0)
		return;
	void *plain = malloc(packing.ch_size);
	ARRAY_PUSH(search->owned, plain);
	if (!plain || ZSTD_decompress(plain, packing.ch_size, (char *)data->d_buf + skip,
				      data->d_size - skip) != packing.ch_size)
		return;
	data->d_buf = plain;
	data->d_size = header->sh_size = packing.ch_size;
	data->d_type = ELF_T_BYTE;
	header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
	gelf_update_shdr(section, header);
}

static const char *section_name(Elf *elf, Elf_Scn *section, GElf_Shdr *header)
{
	size_t names;

	if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS ||
	    elf_getshdrstrndx(elf, &names))
		return NULL;
	return elf_strptr(elf, names, header->sh_name);
}

static Dwarf *open_dwarf(struct search *search, Elf *elf)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = section_name(elf, section, &header);

		if (!name || !strstr(name, "debug_"))
			continue;
		/* libdw would decompress the others too, and they are often the larger half. */
		if (!section_holds_places(name)) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
		} else if (header.sh_flags & SHF_COMPRESSED) {
			unpack_zstd(search, elf, section, &header);
		}
	}
	return dwarf_begin_elf(elf, DWARF_C_READ, NULL);
}

static size_t first_from(const struct search *search, uint64_t address)
{
	size_t low = 0, high = search->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (search->addresses[middle] < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void each_covered(struct search *search, Dwarf_Die *die,
			 void (*visit)(struct search *search, size_t index, Dwarf_Die *die))
{
	Dwarf_Addr base, start, end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
		if (start < FIRST_ADDRESS)
			continue;
		for (size_t i = first_from(search, start);
		     i < search->count && search->addresses[i] < end; i++)
			visit(search, i, die);
	}
}

static void claim(struct search *search, size_t index, Dwarf_Die *unit)
{
	if (search->targets[index].unit)
		return;
	search->targets[index].unit = search->unit;
	ARRAY_PUSH(search->claimed, index);
}

static void add_function(struct search *search, size_t index, Dwarf_Die *die)
{
	struct target *target = &search->targets[index];

	if (target->unit == search->unit && !target->scopes.count)
		ARRAY_PUSH(target->scopes, *die);
}

/* What holds the call must be the innermost scope so far: folded functions share addresses. */
static void add_inlined(struct search *search, size_t index, Dwarf_Die *die)
{
	struct target *target = &search->targets[index];
	size_t depth = target->scopes.count;

	if (target->unit == search->unit && depth && depth < PLACE_MAX_DEPTH &&
	    target->scopes.items[depth - 1].addr == search->holder->addr)
		ARRAY_PUSH(target->scopes, *die);
}

/* `holder` is the function, inlined or not, that these entries are part of. */
static void walk(struct search *search, Dwarf_Die *parent, Dwarf_Die *holder, unsigned nesting)
{
	Dwarf_Die child, *die = &child;

	if (nesting > MAX_NESTING || dwarf_child(parent, die))
		return;
	do {
		switch (dwarf_tag(die)) {
		case DW_TAG_subprogram:
			each_covered(search, die, add_function);
			walk(search, die, die, nesting + 1);
			break;
		case DW_TAG_inlined_subroutine:
			search->holder = holder;
			each_covered(search, die, add_inlined);
			search->holder = NULL;
			walk(search, die, die, nesting + 1);
			break;
		case DW_TAG_lexical_block:
		case DW_TAG_try_block:
		case DW_TAG_catch_block:
		case DW_TAG_namespace:
		case DW_TAG_module:
		case DW_TAG_class_type:
		case DW_TAG_structure_type:
		case DW_TAG_union_type:
			walk(search, die, holder, nesting + 1);
		}
	} while (!dwarf_siblingof(die, die));
}

static const char *function_name(Dwarf_Die *die, bool is_c)
{
	static const unsigned kinds[] = { DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name };
	Dwarf_Attribute attribute;
	const char *name = NULL;

	/* In C a linkage name is an assembler alias, such as glibc's __GI_ ones. */
	for (size_t i = is_c ? 2 : 0; i < ARRAY_SIZE(kinds) && !name; i++)
		name = dwarf_formstring(dwarf_attr_integrate(die, kinds[i], &attribute));
	return name ?: "";
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned kind, Dwarf_Word otherwise)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value;

	return dwarf_formudata(dwarf_attr(die, kind, &attribute), &value) ? otherwise : value;
}

static void add_frame(struct buffer *place, Dwarf_Die *unit, const char *name, const char *file,
		      uint32_t line)
{
	Dwarf_Attribute attribute;
	const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));

	buffer_add_uleb(place, file ? line : 0);
	buffer_add_name(place, name, strnlen(name, NAME_MAX_BYTES + 1));
	/* libdw has joined the two already, unless the file is in a folder of its own. */
	if (file && *file != '/' && folder && *folder == '/') {
		buffer_add(place, folder, strnlen(folder, PATH_MAX));
		buffer_add(place, "/", 1);
	}
	buffer_add_name(place, file ?: "", file ? strnlen(file, PATH_MAX) : 0);
}

static void emit_place(Dwarf_Die *unit, uint64_t address, const struct target *target,
		       emit_fn *emit)
{
	int language = dwarf_srclang(unit), line = 0;
	bool is_c = language == DW_LANG_C89 || language == DW_LANG_C99 || language == DW_LANG_C11;
	Dwarf_Line *row = dwarf_getsrc_die(unit, address);
	Dwarf_Die *scopes = target->scopes.items;
	size_t depth = target->scopes.count;
	struct buffer place = { 0 };
	Dwarf_Files *files = NULL;

	dwarf_getsrcfiles(unit, &files, NULL);
	for (size_t i = 1; i < depth; i++) {
		Dwarf_Word file = number_of(&scopes[i], DW_AT_call_file, UINT32_MAX);

		add_frame(&place, unit, function_name(&scopes[i - 1], is_c),
			  dwarf_filesrc(files, file, NULL, NULL),
			  number_of(&scopes[i], DW_AT_call_line, 0));
	}
	dwarf_lineno(row, &line);
	add_frame(&place, unit, depth ? function_name(&scopes[depth - 1], is_c) : "",
		  dwarf_linesrc(row, NULL, NULL), line);
	emit(address, place.items, place.count <= RECORD_MAX_BYTES ? place.count : 0);
	free(place.items);
}

static void search_units(struct search *search, Dwarf *dwarf, emit_fn *emit)
{
	size_t header_bytes, left = search->count;
	Dwarf_Off next;
	Dwarf_Die unit;

	/* Not dwarf_get_units(), which would try to open the .dwo files that a unit names. */
	for (Dwarf_Off at = 0;
	     left && !dwarf_nextcu(dwarf, at, &next, &header_bytes, NULL, NULL, NULL) && next > at;
	     at = next) {
		search->unit = at + 1;
		search->claimed.count = 0;
		if (dwarf_offdie(dwarf, at + header_bytes, &unit))
			each_covered(search, &unit, claim);
		if (search->claimed.count)
			walk(search, &unit, &unit, 0);
		ARRAY_FOREACH (index, search->claimed) {
			emit_place(&unit, search->addresses[*index], &search->targets[*index],
				   emit);
			free(search->targets[*index].scopes.items);
			left--;
		}
	}
	for (size_t i = 0; i < search->count; i++) {
		if (!search->targets[i].unit)
			emit(search->addresses[i], NULL, 0);
	}
}

const char *task_places(Elf *elf, Elf *alt, const uint64_t *addresses, size_t count, emit_fn *emit)
{
	struct search search = { addresses, xcalloc(count, sizeof(struct target)), count };
	Dwarf *dwarf = open_dwarf(&search, elf), *shared = alt ? open_dwarf(&search, alt) : NULL;
	const char *problem = NULL;

	if (dwarf && (shared || !alt)) {
		if (shared)
			dwarf_setalt(dwarf, shared);
		search_units(&search, dwarf, emit);
	} else {
		problem = dwarf_errmsg(-1);
	}
	dwarf_end(dwarf);
	dwarf_end(shared);
	ARRAY_FOREACH (memory, search.owned)
		free(*memory);
	free(search.owned.items);
	free(search.claimed.items);
	free(search.targets);
	return problem;
}

static void emit_bytes(struct cursor file, uint64_t offset, uint64_t bytes, emit_fn *emit)
{
	size_t bound = ZSTD_compressBound(COPY_BLOCK_BYTES);
	AUTO_FREE void *packed = xmalloc(bound);

	cursor_seek(&file, offset);
	for (uint64_t done = 0; done < bytes && !file.failed; done += COPY_BLOCK_BYTES) {
		size_t plain_bytes = MIN(bytes - done, COPY_BLOCK_BYTES);
		const uint8_t *plain = cursor_take(&file, plain_bytes);
		size_t size = plain ? ZSTD_compress(packed, bound, plain, plain_bytes, 1) : 0;

		if (plain && !ZSTD_isError(size))
			emit(offset + done, packed, size);
	}
}

const char *task_copy(Elf *elf, emit_fn *emit)
{
	size_t size = 0, names, count;
	const char *bytes = elf_rawfile(elf, &size);
	struct cursor file = cursor_at(bytes, size, 0);
	GElf_Ehdr header;
	GElf_Shdr part;

	if (!gelf_getehdr(elf, &header) || elf_getshdrstrndx(elf, &names) ||
	    elf_getshdrnum(elf, &count))
		return elf_errmsg(-1);
	emit_bytes(file, 0, header.e_ehsize, emit);
	emit_bytes(file, header.e_shoff, (uint64_t)count * header.e_shentsize, emit);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = section_name(elf, section, &part);

		if (name && (elf_ndxscn(section) == names || section_holds_places(name) ||
			     !strcmp(name, ".gnu_debugaltlink")))
			emit_bytes(file, part.sh_offset, part.sh_size, emit);
	}
	return NULL;
}

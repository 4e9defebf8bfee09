#include "daemon/binary/gopcln.h"

#include "daemon/binary/sections.h"

#define MAX_SCANNED_BYTES (128 * MIB)
#define FLAG_TOP_FRAME 1
#define FLAG_WRITES_SP 2

/* Words of the runtime's moduledata. */
#define MODULE_NAMES 1
#define MODULE_TEXT 22

static unsigned version_of(uint32_t magic)
{
	switch (magic) {
	case 0xfffffffa:
		return 16;
	case 0xfffffff0:
		return 18;
	case 0xfffffff1:
		return 20;
	default:
		return 0;
	}
}

/* Reads the header alone, so `size` may be less than the table's. */
static bool read_header(struct gopcln *table, const void *data, size_t size)
{
	struct cursor header = cursor_at(data, size, 0);

	*table = (struct gopcln){ .data = data, .size = size };
	table->version = version_of(cursor_u32(&header));
	if (!table->version || cursor_u16(&header))
		return false;
	table->quantum = cursor_u8(&header);
	unsigned word = table->word_bytes = cursor_u8(&header);
	if ((word != 4 && word != 8) || !table->quantum || table->quantum > 4)
		return false;
	table->function_count = cursor_uint(&header, word);
	cursor_take(&header, word);
	if (table->version >= 18)
		table->text_address = cursor_uint(&header, word);
	table->names_offset = cursor_uint(&header, word);
	cursor_take(&header, 2 * word);
	table->values_offset = cursor_uint(&header, word);
	table->functions_offset = cursor_uint(&header, word);
	return !header.failed && table->function_count && table->function_count < size / 8 &&
	       table->names_offset < table->values_offset &&
	       table->values_offset < table->functions_offset && table->functions_offset < size;
}

bool gopcln_init(struct gopcln *table, const void *data, size_t size, uint64_t text_address)
{
	if (!read_header(table, data, size))
		return false;
	/* Before Go 1.18 the table held whole addresses. */
	table->text_address = table->version >= 18 ? text_address : 0;
	return true;
}

static struct cursor table_at(const struct gopcln *table, uint64_t base, uint64_t offset)
{
	return cursor_at(table->data, table->size, offset > table->size ? offset : base + offset);
}

bool gopcln_function(const struct gopcln *table, uint64_t index, struct go_function *function)
{
	unsigned field = table->version >= 18 ? 4 : table->word_bytes;

	if (index >= table->function_count)
		return false;
	struct cursor entry = table_at(table, table->functions_offset, index * 2 * field);
	function->start = table->text_address + cursor_uint(&entry, field);
	struct cursor details =
		table_at(table, table->functions_offset, cursor_uint(&entry, field));
	function->end = table->text_address + cursor_uint(&entry, field);

	cursor_take(&details, field);
	struct cursor name = table_at(table, table->names_offset, cursor_u32(&details));
	/* Every entry could point at one endless name. */
	name.size = name.position + MIN(cursor_left(&name), 16 * KIB);
	function->name = cursor_string(&name);
	cursor_take(&details, 8);
	function->sp_table = cursor_u32(&details);
	cursor_take(&details, table->version >= 20 ? 21 : 17);
	uint8_t flags = cursor_u8(&details);
	/* Go 1.16 has no flags. */
	function->is_root = (flags & FLAG_TOP_FRAME) || !strcmp(function->name, "runtime.goexit");
	function->writes_sp = flags & FLAG_WRITES_SP;
	return !entry.failed && !details.failed && function->start <= function->end;
}

void go_span_init(struct go_span *span, const struct gopcln *table,
		  const struct go_function *function)
{
	*span = (struct go_span){
		.end = function->start,
		.frame_bytes = -1,
		.next = table_at(table, table->values_offset, function->sp_table),
	};
	if (!function->sp_table)
		cursor_fail(&span->next);
}

bool go_span_next(struct go_span *span, const struct gopcln *table)
{
	uint32_t zigzag = cursor_uleb(&span->next);
	uint32_t length = cursor_uleb(&span->next);

	span->frame_bytes += zigzag & 1 ? -(int64_t)(zigzag >> 1) - 1 : zigzag >> 1;
	span->start = span->end;
	span->end += (uint64_t)length * table->quantum;
	return zigzag && !span->next.failed && span->end > span->start;
}

static struct cursor section_cursor(Elf *elf, const char *name, GElf_Shdr *header)
{
	Elf_Scn *section = section_find(elf, name, header);
	Elf_Data *data = NULL;

	if (section && header->sh_size <= MAX_SCANNED_BYTES)
		data = elf_rawdata(section, NULL);
	return cursor_at(data ? data->d_buf : NULL, data ? data->d_size : 0, 0);
}

/* An external linker folds the table of a position-independent program into .data.rel.ro. */
static bool find_table(Elf *elf, struct gopcln *table, GElf_Shdr *header)
{
	static const char *const names[] = { ".gopclntab", ".data.rel.ro.gopclntab",
					     ".data.rel.ro" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (i == ARRAY_SIZE(names) - 1 && !section_find(elf, ".go.buildinfo", header))
			break;
		struct cursor bytes = section_cursor(elf, names[i], header);

		for (size_t at = 0; at < bytes.size; at += 4) {
			if (!read_header(table, bytes.data + at, bytes.size - at))
				continue;
			header->sh_addr += at;
			header->sh_offset += at;
			return true;
		}
	}
	return false;
}

/* From Go 1.26 on, and before relocation, only moduledata says where the code starts. */
static uint64_t module_text(Elf *elf, const struct gopcln *table, uint64_t table_address)
{
	static const char *const names[] = { ".go.module", ".noptrdata" };
	unsigned word = table->word_bytes;
	GElf_Shdr header;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct cursor words = section_cursor(elf, names[i], &header);

		while (!words.failed) {
			struct cursor module = words;

			if (cursor_uint(&words, word) != table_address)
				continue;
			cursor_take(&module, MODULE_NAMES * word);
			if (cursor_uint(&module, word) != table_address + table->names_offset)
				continue;
			cursor_take(&module, (MODULE_TEXT - MODULE_NAMES - 1) * word);
			return cursor_uint(&module, word);
		}
	}
	return 0;
}

bool gopcln_locate(Elf *elf, struct gopcln_place *place)
{
	struct gopcln table;
	GElf_Shdr header;

	if (!find_table(elf, &table, &header))
		return false;
	*place = (struct gopcln_place){ header.sh_offset, table.size, table.text_address };
	if (table.version >= 18 && !place->text_address)
		place->text_address = module_text(elf, &table, header.sh_addr);
	return table.version < 18 || place->text_address;
}

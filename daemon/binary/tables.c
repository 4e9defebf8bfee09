#include "daemon/binary/tables.h"

#include <zlib.h>
#include <zstd.h>

#include "daemon/binary/gopcln.h"
#include "daemon/binary/sections.h"

#define COMPRESSED_WITH_ZSTD 2 /* ELFCOMPRESS_ZSTD, which older headers lack */
#define MAX_COMPRESSION 32
#define MAX_GO_ROWS (TABLE_MAX_BYTES / 4 / sizeof(struct go_row))

static uint8_t *read_table(int fd, uint64_t offset, uint64_t bytes)
{
	if (bytes > TABLE_MAX_BYTES)
		return NULL;
	AUTO_FREE uint8_t *data = xmalloc(bytes + 1);
	return read_at(fd, data, bytes, offset) ? NULL : TAKE(data);
}

static uint8_t *decompress(struct cursor packed, unsigned word_bytes, size_t *size)
{
	uint32_t method = cursor_uint(&packed, word_bytes);
	uint64_t bytes = cursor_uint(&packed, word_bytes);

	cursor_take(&packed, word_bytes);
	if (packed.failed || bytes > TABLE_MAX_BYTES || bytes / MAX_COMPRESSION > packed.size)
		return NULL;
	AUTO_FREE uint8_t *data = xmalloc(bytes + 1);
	const uint8_t *source = packed.data + packed.position;
	uLongf written = bytes;

	if (method == COMPRESSED_WITH_ZSTD)
		written = ZSTD_decompress(data, bytes, source, cursor_left(&packed));
	else if (method != ELFCOMPRESS_ZLIB ||
		 uncompress(data, &written, source, cursor_left(&packed)) != Z_OK)
		return NULL;
	*size = bytes;
	return written == bytes ? TAKE(data) : NULL;
}

static void load_section(struct fde_index *index, Elf *elf, int fd, const char *name)
{
	GElf_Shdr header;

	if (!elf || !section_find(elf, name, &header))
		return;
	AUTO_FREE uint8_t *data = read_table(fd, header.sh_offset, header.sh_size);
	size_t size = header.sh_size;

	if (data && (header.sh_flags & SHF_COMPRESSED))
		index->data = decompress(cursor_at(data, size, 0), index->word_bytes, &size);
	else
		index->data = TAKE(data);
	index->size = index->data ? size : 0;
	index->address = header.sh_addr;
	fde_index_build(index);
}

/* Without section headers the size is unknown, but a terminator follows the last entry. */
static void load_eh_frame_by_header(struct fde_index *index, const struct layout *layout, int fd)
{
	uint8_t header[12];

	if (!layout->eh_frame_hdr.bytes ||
	    read_at(fd, header, sizeof(header), layout->eh_frame_hdr.offset))
		return;
	uint64_t address = fde_section_address(cursor_at(header, sizeof(header), 0),
					       layout->eh_frame_hdr.address, layout->word_bytes);
	const struct segment *segment = layout_segment(layout, address);
	if (!address || !segment)
		return;
	uint64_t skipped = address - segment->address;
	size_t size = MIN(segment->bytes - skipped, TABLE_MAX_BYTES);

	free(index->data);
	index->data = read_table(fd, segment->offset + skipped, size);
	index->size = index->data ? size : 0;
	index->address = address;
	fde_index_build(index);
}

static void load_exidx(struct exidx *exidx, const struct layout *layout, int fd)
{
	uint32_t start, end;

	if (!layout->exidx.bytes ||
	    !(exidx->index.data = read_table(fd, layout->exidx.offset, layout->exidx.bytes)))
		return;
	exidx->index.size = layout->exidx.bytes;
	exidx->index.address = layout->exidx.address;
	exidx_table_range(exidx, &start, &end);

	const struct segment *segment = layout_segment(layout, start);
	if (!segment || start == end)
		return;
	uint64_t skipped = start - segment->address;
	size_t size = MIN(end - start, segment->bytes - skipped);

	exidx->table.data = read_table(fd, segment->offset + skipped, size);
	exidx->table.size = exidx->table.data ? size : 0;
	exidx->table.address = start;
}

static void add_go_row(struct tables *tables, uint64_t start, struct go_row row)
{
	struct go_row *rows = tables->go_rows.items;
	size_t count = tables->go_rows.count;

	row.start = start - tables->base;
	if (count && rows[count - 1].start == row.start)
		rows[count - 1] = row;
	else if (!count || rows[count - 1].start < row.start)
		ARRAY_PUSH(tables->go_rows, row);
}

static void add_go_functions(struct tables *tables, const struct gopcln *table)
{
	struct go_function function;
	struct go_span span;
	size_t spans = 0;

	for (uint64_t i = 0; gopcln_function(table, i, &function); i++) {
		struct go_row row = {
			.is_known = true,
			.is_root = function.is_root,
			.writes_sp = function.writes_sp,
			.is_injected = !strcmp(function.name, "runtime.asyncPreempt") ||
				       !strcmp(function.name, "runtime.sigpanic"),
			.starts_stack = !strcmp(function.name, "runtime.mcall") ||
					!strcmp(function.name, "runtime.morestack"),
		};

		if (function.start < tables->base || function.end - tables->base > UINT32_MAX)
			continue;
		go_span_init(&span, table, &function);
		while (go_span_next(&span, table) && span.end <= function.end &&
		       span.frame_bytes >= 0 && span.frame_bytes < 1 << 27) {
			if (++spans > MAX_GO_ROWS)
				return;
			row.frame_bytes = span.frame_bytes;
			add_go_row(tables, span.start, row);
			add_go_row(tables, span.end, (struct go_row){ 0 });
		}
	}
}

static void load_go(struct tables *tables, int fd)
{
	struct gopcln_place place;
	struct gopcln table;

	/* A handle of its own, so that libelf's copy of the table goes before ours comes. */
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	bool found = elf && gopcln_locate(elf, &place);
	elf_end(elf);

	AUTO_FREE uint8_t *data = found ? read_table(fd, place.offset, place.bytes) : NULL;
	if (data && gopcln_init(&table, data, place.bytes, place.text_address))
		add_go_functions(tables, &table);
}

static void tables_init(struct tables *tables, const struct layout *layout)
{
	uint64_t base = UINT64_MAX;

	for (unsigned i = 0; i < layout->segment_count; i++)
		base = MIN(base, layout->segments[i].address);
	*tables = (struct tables){
		.base = base,
		.eh_frame = { .word_bytes = layout->word_bytes, .base = base, .is_eh_frame = true },
		.debug_frame = { .word_bytes = layout->word_bytes, .base = base },
	};
}

void tables_load(struct tables *tables, const struct layout *layout, int fd)
{
	CLEANUP(elf_end) Elf *elf = layout->has_sections ? elf_begin(fd, ELF_C_READ, NULL) : NULL;

	tables_init(tables, layout);
	load_section(&tables->eh_frame, elf, fd, ".eh_frame");
	if (!tables->eh_frame.keys.count)
		load_eh_frame_by_header(&tables->eh_frame, layout, fd);
	load_exidx(&tables->exidx, layout, fd);
	if (elf)
		load_go(tables, fd);
	/* Go's own .debug_frame says less than its function table. */
	if (!tables->go_rows.count)
		load_section(&tables->debug_frame, elf, fd, ".debug_frame");
}

void tables_load_debug(struct tables *tables, const struct layout *layout, int fd)
{
	struct layout own;

	tables_init(tables, layout);
	if (layout_read(&own, fd) || !own.has_sections || own.word_bytes != layout->word_bytes)
		return;
	/* A binary that was prelinked after the split lies higher than its debug file says. */
	uint64_t shift = layout->segments[0].address - own.segments[0].address;
	CLEANUP(elf_end) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	if (!shift)
		load_section(&tables->debug_frame, elf, fd, ".debug_frame");
}

void tables_deinit(struct tables *tables)
{
	fde_index_deinit(&tables->eh_frame);
	fde_index_deinit(&tables->debug_frame);
	free(tables->exidx.index.data);
	free(tables->exidx.table.data);
	free(tables->go_rows.items);
}

static size_t index_bytes(const struct fde_index *index)
{
	return index->size + index->keys.count * sizeof(struct fde_key);
}

size_t tables_bytes(const struct tables *tables)
{
	return sizeof(*tables) + index_bytes(&tables->eh_frame) + tables->exidx.index.size +
	       tables->exidx.table.size + index_bytes(&tables->debug_frame) +
	       tables->go_rows.count * sizeof(struct go_row);
}

const char *tables_source(const struct tables *tables)
{
	if (tables->go_rows.count)
		return ".gopclntab";
	if (tables->debug_frame.keys.count > tables->eh_frame.keys.count)
		return ".debug_frame";
	if (exidx_count(&tables->exidx) > tables->eh_frame.keys.count)
		return ".ARM.exidx";
	return tables->eh_frame.keys.count ? ".eh_frame" : "";
}

const char *tables_advice(const struct tables *tables, const struct layout *layout)
{
	/* A few functions with an entry say nothing of the rest: the linker marks it CANTUNWIND. */
	if (layout->machine == EM_ARM && !tables->go_rows.count && !tables->debug_frame.keys.count)
		return "build it with -funwind-tables, or install its debug file (libc6-dbg for "
		       "libc)";
	/* The C runtime's start files bring a few entries to every program. */
	size_t few = layout->machine == EM_AARCH64 ? 7 : 4;

	if (tables->go_rows.count ||
	    tables->eh_frame.keys.count + tables->debug_frame.keys.count > few)
		return "";
	return "build it with -fasynchronous-unwind-tables, or install its debug file";
}

const struct go_row *tables_go_row(const struct tables *tables, uint64_t address)
{
	size_t low = 0, high = tables->go_rows.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (tables->base + tables->go_rows.items[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low || low == tables->go_rows.count || !tables->go_rows.items[low - 1].is_known)
		return NULL;
	return &tables->go_rows.items[low - 1];
}

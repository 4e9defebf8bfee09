/*
 * This runs in the privileged daemon on anyone's files, so it does without libelf, whose memory
 * use the file decides. Only little-endian files can have been sampled.
 */
#include "daemon/binary/debugfile_facts.h"

#include <elf.h>
#include <errno.h>
#include <xxhash.h>

#include "common/cursor.h"

#define MAX_HEADERS 1024
#define MAX_NAMES_BYTES (64 * KIB)
#define MAX_NOTE_AREAS 16

struct area {
	uint32_t name, type;
	uint64_t offset, bytes;
};

struct reader {
	int fd;
	unsigned word;
	unsigned note_areas;
	struct file_facts *facts;
	uint8_t buffer[PATH_MAX + BUILD_ID_MAX_BYTES];
};

uint64_t file_stamp(const struct stat *file)
{
	uint64_t fields[] = { file->st_dev,	    file->st_ino,	  file->st_size,
			      file->st_mtim.tv_sec, file->st_ctim.tv_sec, file->st_mtim.tv_nsec,
			      file->st_ctim.tv_nsec };

	return XXH3_64bits(fields, sizeof(fields)) | 1;
}

static const char *dwarf_suffix(const char *name)
{
	if (!strncmp(name, ".debug_", 7))
		return name + 7;
	return strncmp(name, ".zdebug_", 8) ? "" : name + 8;
}

bool section_holds_places(const char *name)
{
	static const char *const needed[] = { "info", "abbrev", "line",	    "line_str",	  "str",
					      "addr", "ranges", "rnglists", "str_offsets" };

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (!strcmp(dwarf_suffix(name), needed[i]))
			return true;
	}
	return false;
}

/* As much of an area as the buffer holds. */
static struct cursor read_area(struct reader *reader, const struct area *area)
{
	size_t bytes = MIN(area->bytes, sizeof(reader->buffer));

	if (read_at(reader->fd, reader->buffer, bytes, area->offset))
		bytes = 0;
	return cursor_at(reader->buffer, bytes, 0);
}

static void align_to_4(struct cursor *cursor)
{
	cursor_take(cursor, MIN(-cursor->position % 4, cursor_left(cursor)));
}

static void read_notes(struct reader *reader, const struct area *area)
{
	if (*reader->facts->build_id || reader->note_areas++ >= MAX_NOTE_AREAS)
		return;
	for (struct cursor notes = read_area(reader, area); cursor_left(&notes);) {
		uint32_t name_bytes = cursor_u32(&notes);
		uint32_t bytes = cursor_u32(&notes);
		uint32_t type = cursor_u32(&notes);
		const uint8_t *name = cursor_take(&notes, name_bytes);

		align_to_4(&notes);
		const uint8_t *content = cursor_take(&notes, bytes);
		align_to_4(&notes);
		if (name && content && type == NT_GNU_BUILD_ID && name_bytes == 4 &&
		    !memcmp(name, "GNU", 4) && bytes <= BUILD_ID_MAX_BYTES) {
			hex_encode(reader->facts->build_id, content, bytes);
			return;
		}
	}
}

static void read_link(struct reader *reader, const struct area *area)
{
	struct cursor content = read_area(reader, area);
	const char *name = cursor_string(&content);
	size_t length = strlen(name);

	align_to_4(&content);
	reader->facts->link_crc = cursor_u32(&content);
	if (!content.failed && length <= NAME_MAX && !strchr(name, '/'))
		memcpy(reader->facts->link, name, length + 1);
}

static void read_alt_link(struct reader *reader, const struct area *area)
{
	struct cursor content = read_area(reader, area);
	const char *path = cursor_string(&content);
	size_t length = strlen(path), id_bytes = cursor_left(&content);

	if (length >= PATH_MAX || !id_bytes || id_bytes > BUILD_ID_MAX_BYTES)
		return;
	memcpy(reader->facts->alt_link, path, length + 1);
	hex_encode(reader->facts->alt_build_id, content.data + content.position, id_bytes);
}

static void read_section(struct reader *reader, const struct area *area, const char *name)
{
	struct file_facts *facts = reader->facts;

	if (area->type == SHT_NOBITS || !area->bytes || area->bytes > facts->bytes ||
	    area->offset > facts->bytes - area->bytes)
		return;
	if (area->type == SHT_NOTE)
		read_notes(reader, area);
	else if (area->type == SHT_SYMTAB || !strcmp(name, ".gnu_debugdata"))
		facts->symbol_bytes += area->bytes;
	else if (!strcmp(name, ".gnu_debuglink"))
		read_link(reader, area);
	else if (!strcmp(name, ".gnu_debugaltlink"))
		read_alt_link(reader, area);
	else if (section_holds_places(name))
		facts->dwarf_bytes += area->bytes;
	facts->has_dwarf |= !strcmp(dwarf_suffix(name), "info");
	facts->has_debug_frame |= !strcmp(dwarf_suffix(name), "frame");
}

static struct area section_area(struct cursor header, unsigned word)
{
	struct area area;

	area.name = cursor_u32(&header);
	area.type = cursor_u32(&header);
	cursor_take(&header, 2 * word);
	area.offset = cursor_uint(&header, word);
	area.bytes = cursor_uint(&header, word);
	return area;
}

static int read_sections(struct reader *reader, uint64_t offset, size_t count, size_t names_index)
{
	size_t each = reader->word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
	size_t bytes = each * MIN(count, MAX_HEADERS);
	AUTO_FREE uint8_t *headers = xmalloc(bytes);

	if (read_at(reader->fd, headers, bytes, offset))
		return -ENOEXEC;
	struct area area =
		section_area(cursor_at(headers, bytes, names_index * each), reader->word);
	size_t names_bytes = MIN(area.bytes, MAX_NAMES_BYTES);
	AUTO_FREE char *names = xmalloc(names_bytes);

	if (read_at(reader->fd, names, names_bytes, area.offset))
		return -ENOEXEC;
	for (size_t at = 0; at < bytes; at += each) {
		area = section_area(cursor_at(headers, bytes, at), reader->word);
		struct cursor name = cursor_at(names, names_bytes, area.name);

		read_section(reader, &area, cursor_string(&name));
	}
	return 0;
}

static void read_segments(struct reader *reader, uint64_t offset, size_t count)
{
	unsigned word = reader->word;
	size_t each = word == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
	size_t bytes = each * MIN(count, MAX_HEADERS);
	AUTO_FREE uint8_t *headers = xmalloc(bytes);

	if (read_at(reader->fd, headers, bytes, offset))
		return;
	for (size_t at = 0; at < bytes; at += each) {
		struct cursor header = cursor_at(headers, bytes, at);
		struct area area = { .type = cursor_u32(&header) };

		cursor_seek(&header, at + word);
		area.offset = cursor_uint(&header, word);
		cursor_take(&header, 2 * word);
		area.bytes = cursor_uint(&header, word);
		if (area.type == PT_NOTE)
			read_notes(reader, &area);
	}
}

int file_facts_read(struct file_facts *facts, int fd)
{
	struct reader reader = { .fd = fd, .facts = facts };
	uint8_t bytes[sizeof(Elf64_Ehdr)];
	struct stat file;

	*facts = (struct file_facts){ 0 };
	if (fstat(fd, &file))
		return -errno;
	facts->stamp = file_stamp(&file);
	facts->bytes = file.st_size;
	facts->written_ns = file_written_ns(file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
	if (read_at(fd, bytes, sizeof(bytes), 0) || memcmp(bytes, ELFMAG, SELFMAG) != 0 ||
	    bytes[EI_DATA] != ELFDATA2LSB)
		return -ENOEXEC;
	reader.word = bytes[EI_CLASS] == ELFCLASS64 ? 8 : 4;

	struct cursor header = cursor_at(bytes, sizeof(bytes), EI_NIDENT + 8 + reader.word);
	uint64_t segments_offset = cursor_uint(&header, reader.word);
	uint64_t sections_offset = cursor_uint(&header, reader.word);
	cursor_take(&header, 8);
	uint16_t segment_count = cursor_u16(&header);
	cursor_take(&header, 2);
	uint16_t section_count = cursor_u16(&header);
	int result = read_sections(&reader, sections_offset, section_count, cursor_u16(&header));

	if (!*facts->build_id)
		read_segments(&reader, segments_offset, segment_count);
	return result;
}

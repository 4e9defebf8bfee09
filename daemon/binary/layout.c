/* Only the program headers count, as for the loader: a file may have no sections, or false ones. */
#include "daemon/binary/layout.h"

#include <errno.h>
#include <sys/stat.h>

#include "common/cursor.h"
#include "daemon/binary/sections.h"

#define MAX_PROGRAM_HEADERS 256
#define MAX_NOTE_BYTES (64 * KIB)
#define MAX_SECTION_NAME_BYTES MIB

static void read_build_id(struct layout *layout, int fd, const struct segment *notes,
			  unsigned alignment)
{
	size_t size = MIN(notes->bytes, MAX_NOTE_BYTES);
	AUTO_FREE uint8_t *data = xmalloc(size + 1);

	if (read_at(fd, data, size, notes->offset))
		return;
	for (struct cursor note = cursor_at(data, size, 0); cursor_left(&note);) {
		uint32_t name_bytes = cursor_u32(&note), bytes = cursor_u32(&note);
		uint32_t type = cursor_u32(&note);
		const uint8_t *name = cursor_take(&note, name_bytes);

		cursor_seek(&note, roundup(note.position, alignment));
		const uint8_t *id = cursor_take(&note, bytes);
		if (name && id && type == NT_GNU_BUILD_ID && name_bytes == 4 &&
		    !memcmp(name, "GNU", 4) && bytes <= BUILD_ID_MAX_BYTES) {
			hex_encode(layout->build_id, id, bytes);
			return;
		}
		cursor_seek(&note, roundup(note.position, alignment));
	}
}

static void read_program_header(struct layout *layout, int fd, struct cursor header)
{
	unsigned word = layout->word_bytes;
	uint32_t type = cursor_u32(&header);
	uint32_t flags = word == 8 ? cursor_u32(&header) : 0;
	struct segment segment;

	segment.offset = cursor_uint(&header, word);
	segment.address = cursor_uint(&header, word);
	cursor_take(&header, word);
	segment.bytes = cursor_uint(&header, word);
	cursor_take(&header, word);
	flags = word == 8 ? flags : cursor_u32(&header);
	segment.executable = flags & PF_X;
	unsigned alignment = cursor_uint(&header, word) == 8 ? 8 : 4;

	if (header.failed || segment.offset > layout->file_bytes)
		return;
	segment.bytes = MIN(segment.bytes, layout->file_bytes - segment.offset);
	if (type == PT_LOAD && layout->segment_count < LAYOUT_MAX_SEGMENTS)
		layout->segments[layout->segment_count++] = segment;
	else if (type == PT_NOTE && !layout->build_id[0])
		read_build_id(layout, fd, &segment, alignment);
	else if (type == PT_GNU_EH_FRAME)
		layout->eh_frame_hdr = segment;
	else if (type == PT_ARM_EXIDX && layout->machine == EM_ARM)
		layout->exidx = segment;
}

/* libelf allocates whatever these fields say, and a sparse file makes any size look real. */
static bool sections_are_sane(int fd, unsigned word, uint64_t offset, unsigned count,
			      unsigned names)
{
	unsigned header_bytes = word == 8 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr);
	uint8_t data[sizeof(Elf64_Shdr)];

	if (!offset || names >= count || names >= SHN_LORESERVE ||
	    read_at(fd, data, header_bytes, offset + names * header_bytes))
		return false;
	struct cursor header = cursor_at(data, header_bytes, 8);
	uint64_t flags = cursor_uint(&header, word);
	cursor_take(&header, 2 * word);
	return !(flags & SHF_COMPRESSED) && cursor_uint(&header, word) <= MAX_SECTION_NAME_BYTES;
}

/* Go's linker leaves the note out of the program headers. */
static void read_build_id_section(struct layout *layout, int fd)
{
	CLEANUP(elf_end) Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	GElf_Shdr header;

	if (elf && section_find(elf, ".note.gnu.build-id", &header))
		read_build_id(layout, fd, &(struct segment){ 0, header.sh_offset, header.sh_size },
			      4);
}

int layout_read(struct layout *layout, int fd)
{
	uint8_t data[sizeof(Elf64_Ehdr)];
	struct stat file;

	if (fstat(fd, &file))
		return -errno;
	int error = read_at(fd, data, sizeof(data), 0);
	if (error)
		return error == -ENODATA ? -ENOEXEC : error;
	if (memcmp(data, ELFMAG, SELFMAG) != 0 || data[EI_DATA] == ELFDATA2MSB)
		return -ENOEXEC;

	unsigned word = data[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	struct cursor header = cursor_at(data, sizeof(data), EI_NIDENT + 2);
	*layout = (struct layout){ .word_bytes = word, .file_bytes = file.st_size };
	layout->machine = cursor_u16(&header);
	cursor_take(&header, 4);
	layout->entry = cursor_uint(&header, word);
	uint64_t programs_offset = cursor_uint(&header, word);
	uint64_t sections_offset = cursor_uint(&header, word);
	cursor_take(&header, 8);
	unsigned programs = cursor_u16(&header);
	cursor_take(&header, 2);
	unsigned sections = cursor_u16(&header), names = cursor_u16(&header);
	layout->has_sections = sections_are_sane(fd, word, sections_offset, sections, names);

	size_t each = word == 8 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr);
	size_t size = MIN(programs, MAX_PROGRAM_HEADERS) * each;
	AUTO_FREE uint8_t *table = xmalloc(size + 1);
	if ((error = read_at(fd, table, size, programs_offset)))
		return error;
	for (size_t at = 0; at < size; at += each)
		read_program_header(layout, fd, cursor_at(table, size, at));
	if (!layout->build_id[0] && layout->has_sections)
		read_build_id_section(layout, fd);
	return layout->segment_count ? 0 : -ENOEXEC;
}

const struct segment *layout_segment(const struct layout *layout, uint64_t address)
{
	for (unsigned i = 0; i < layout->segment_count; i++) {
		if (address - layout->segments[i].address < layout->segments[i].bytes)
			return &layout->segments[i];
	}
	return NULL;
}

bool layout_address(const struct layout *layout, uint64_t offset, uint64_t *address)
{
	bool found = false;

	for (unsigned i = 0; i < layout->segment_count; i++) {
		const struct segment *segment = &layout->segments[i];

		if (offset - segment->offset >= segment->bytes)
			continue;
		*address = segment->address + offset - segment->offset;
		found = true;
		if (segment->executable)
			break;
	}
	return found;
}

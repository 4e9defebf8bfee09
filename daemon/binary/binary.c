#include "daemon/binary/binary.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define HASH_BLOCK_BYTES (256 * KIB)
#define MAX_HASHED_BYTES (256 * MIB)

static _Atomic uint64_t last_serial;

static int hash_content(int fd, uint64_t file_bytes, uint64_t *hash)
{
	AUTO_FREE uint8_t *block = xmalloc(HASH_BLOCK_BYTES);
	uint64_t end = MIN(file_bytes, MAX_HASHED_BYTES);
	struct stat file;

	if (fstat(fd, &file))
		return -errno;
	/* The time stands in for what is not read of a huge file. */
	*hash = file_bytes + (end < file_bytes ? (uint64_t)file.st_mtime << 32 : 0);
	for (uint64_t offset = 0; offset < end; offset += HASH_BLOCK_BYTES) {
		size_t bytes = MIN(end - offset, HASH_BLOCK_BYTES);
		int error = read_at(fd, block, bytes, offset);

		if (error)
			return error;
		*hash = XXH3_64bits_withSeed(block, bytes, *hash);
	}
	return 0;
}

static int identify(struct binary_id *id, const struct layout *layout, int fd)
{
	*id = (struct binary_id){ .kind = BINARY_ELF };
	memcpy(id->build_id, layout->build_id, sizeof(id->build_id));
	for (unsigned i = 0; i < layout->segment_count && !id->text_bytes; i++) {
		if (!layout->segments[i].executable)
			continue;
		id->text_address = layout->segments[i].address;
		id->text_bytes = layout->segments[i].bytes;
		id->text_offset = layout->segments[i].offset;
	}
	if (!id->build_id[0])
		return hash_content(fd, layout->file_bytes, &id->key);
	/* A prelinked copy keeps its build ID, and some build systems give all files the same. */
	id->key = XXH3_64bits_withSeed(id->build_id, strlen(id->build_id),
				       id->text_address ^ id->text_bytes << 32);
	return 0;
}

struct binary *binary_new(int fd, const char *path, int *error)
{
	AUTO_FREE struct binary *binary = NEW(struct binary);

	if ((*error = layout_read(&binary->layout, fd)) ||
	    (*error = identify(&binary->id, &binary->layout, fd)))
		return NULL;
	binary->id.path = xstrdup(path);
	binary->key = (struct binary_key){ binary->id.key, binary->layout.file_bytes };
	binary->memfd = -1;
	binary->unwind_source = binary->unwind_advice = "";
	binary_renew_serial(binary);
	return TAKE(binary);
}

void binary_free(struct binary *binary)
{
	close_cleanup(&binary->memfd);
	contents_put(binary->contents);
	free((char *)binary->id.path);
	free(binary);
}

void binary_renew_serial(struct binary *binary)
{
	binary->serial = ++last_serial;
}

struct contents *contents_new(const struct binary *binary, int fd)
{
	struct contents *contents = NEW(struct contents);

	contents->references = 1;
	tables_load(&contents->tables, &binary->layout, fd);
	contents->bytes = tables_bytes(&contents->tables);
	return contents;
}

void contents_put(struct contents *contents)
{
	if (!contents || --contents->references)
		return;
	struct code_chunk *chunk = contents->chunks;

	HASH_CLEAR(hh, contents->chunks);
	for (struct code_chunk *next; chunk; chunk = next) {
		next = chunk->hh.next;
		free(chunk->data);
		free(chunk);
	}
	if (contents->debug_tables)
		tables_deinit(contents->debug_tables);
	free(contents->debug_tables);
	tables_deinit(&contents->tables);
	free(contents);
}

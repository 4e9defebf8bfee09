#include "daemon/binary/mapping.h"

#include <string.h>
#include <xxhash.h>

#include "daemon/binary/binary.h"

#define DELETED " (deleted)"

static atomic_size_t total_bytes;
static _Atomic uint64_t last_serial;

static bool is_anonymous(const char *path)
{
	return path[0] != '/' || !strcmp(path, "//anon") || !strcmp(path, "/dev/zero") ||
	       !strcmp(path, "/anon_hugepage") || !strncmp(path, "/SYSV", 5);
}

struct mapping *mapping_new(const struct mapping *fields, const char *path)
{
	size_t length = strlen(path);

	if (length > strlen(DELETED) && !strcmp(path + length - strlen(DELETED), DELETED))
		length -= strlen(DELETED);
	struct mapping *mapping = xcalloc(1, sizeof(*mapping) + length + 1);
	memcpy(mapping->path, path, length);
	total_bytes += sizeof(*mapping) + length;

	mapping->references = 1;
	mapping->serial = ++last_serial;
	mapping->start = fields->start;
	mapping->end = fields->end;
	mapping->offset = fields->offset;
	mapping->device = fields->device;
	mapping->inode = fields->inode;
	mapping->generation = fields->generation;
	mapping->mapped_ns = fields->mapped_ns;
	mapping->is_vdso = !strcmp(mapping->path, "[vdso]");
	if (mapping->is_vdso)
		mapping->offset = 0;
	else if (is_anonymous(mapping->path))
		mapping->state = MAPPING_JIT;
	mapping->unread = (struct binary_id){
		.key = XXH3_64bits_withSeed(mapping->path, length,
					    fields->inode ^ fields->device << 32),
		.kind = BINARY_UNREAD,
		.path = mapping->path,
	};
	return mapping;
}

struct mapping *mapping_get(struct mapping *mapping)
{
	mapping->references++;
	return mapping;
}

void mapping_put(struct mapping *mapping)
{
	if (!mapping || --mapping->references)
		return;
	if (mapping->binary)
		mapping->binary->references--;
	total_bytes -= sizeof(*mapping) + strlen(mapping->path);
	free(mapping);
}

size_t mappings_bytes(void)
{
	return total_bytes;
}

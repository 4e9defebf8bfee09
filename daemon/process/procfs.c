#include "daemon/process/procfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

/* One read, since the kernel builds these files whole. */
static bool read_small(pid_t pid, pid_t tid, const char *name, char *text, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, tid, name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (length <= 0)
		return false;
	text[length - (text[length - 1] == '\n')] = '\0';
	return true;
}

bool procfs_comm(pid_t pid, pid_t tid, char comm[16])
{
	char text[80];

	if (!read_small(pid, tid, "comm", text, sizeof(text)))
		return false;
	/* /proc adds a worker's job of the moment, as in kworker/0:1+events. */
	int name_bytes = 0;
	sscanf(text, "kworker/%*[u0-9]:%*[0-9H]%n", &name_bytes);
	if (name_bytes)
		text[name_bytes] = '\0';
	memset(comm, 0, 16);
	memcpy(comm, text, strnlen(text, 15));
	return true;
}

bool procfs_status(pid_t pid, pid_t tid, uid_t *uid, pid_t *parent)
{
	char text[512], *rest;

	if (!read_small(pid, tid, "status", text, sizeof(text)))
		return false;
	const char *parent_line = strstr(text, "\nPPid:"), *uid_line = strstr(text, "\nUid:");
	if (!parent_line || !uid_line)
		return false;
	*parent = strtol(parent_line + strlen("\nPPid:"), NULL, 10);
	/* The second is the effective one, which ps and top show. */
	strtoul(uid_line + strlen("\nUid:"), &rest, 10);
	*uid = strtoul(rest, NULL, 10);
	return true;
}

char *procfs_cgroup(pid_t pid, pid_t tid)
{
	char text[4 * PATH_MAX] = "\n";

	if (!read_small(pid, tid, "cgroup", text + 1, sizeof(text) - 1))
		return NULL;
	char *line = strstr(text, "\n0::");
	if (!line)
		return NULL;
	line += strlen("\n0::");
	*strchrnul(line, '\n') = '\0';
	return xstrdup(line);
}

struct mapping *procfs_parse_mapping(const char *line, int64_t mapped_ns)
{
	struct mapping fields = { .mapped_ns = mapped_ns };
	const char *space = strchr(line, ' ');
	unsigned major, minor;
	int path_at = 0;

	if (!space || strnlen(space, 4) < 4 || space[3] != 'x')
		return NULL;
	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*4s %" SCNx64 " %x:%x %" SCNu64 " %n",
		   &fields.start, &fields.end, &fields.offset, &major, &minor, &fields.inode,
		   &path_at) != 6 ||
	    !path_at || fields.start >= fields.end)
		return NULL;
	fields.device = makedev(major, minor);
	return mapping_new(&fields, line + path_at);
}

static void read_regions(const char *path, struct regions *regions)
{
	int64_t mapped_ns = clock_ns(CLOCK_REALTIME);
	FILE *file = fopen(path, "re");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;

	if (!file)
		return;
	while (regions->list.count < SPACE_MAX_REGIONS && getline(&line, &capacity, file) > 0) {
		*strchrnul(line, '\n') = '\0';
		CLEANUP(mapping_put)
		struct mapping *mapping = procfs_parse_mapping(line, mapped_ns);

		if (mapping)
			regions_insert(regions, mapping);
	}
	fclose(file);
}

/* The sampled thread comes first: a main thread that has exited has empty maps. */
void procfs_regions(pid_t pid, pid_t tid, struct regions *regions)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/maps", pid, tid);
	read_regions(path, regions);
	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	if (!regions->list.count && tid != pid)
		read_regions(path, regions);
}

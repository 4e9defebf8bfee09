#include "daemon/process/cgroups.h"

#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <uthash.h>

#define MAX_CGROUPS 4096
#define HANDLE_TYPE_KERNFS 0xfe

struct cgroup {
	uint64_t id;
	UT_hash_handle hh;
	char path[];
};

struct cgroups {
	/* With the perf_event controller in a version 1 hierarchy, IDs are of that hierarchy. */
	bool ids_are_unified;
	int mount_fd;
	char *mount_path;
	struct cgroup *known;
};

struct cgroups *cgroups_new(void)
{
	struct cgroups *cgroups = NEW(struct cgroups);
	AUTO_FREE char *own = read_file("/proc/self/cgroup", MIB, &(size_t){ 0 });
	FILE *mounts = setmntent("/proc/self/mounts", "re");

	cgroups->ids_are_unified = own && !strstr(own, ":perf_event:");
	cgroups->mount_fd = -1;
	for (struct mntent *mount; mounts && !cgroups->mount_path && (mount = getmntent(mounts));) {
		if (strcmp(mount->mnt_type, "cgroup2") != 0)
			continue;
		cgroups->mount_path = xstrdup(mount->mnt_dir);
		cgroups->mount_fd = open(mount->mnt_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	}
	if (mounts)
		endmntent(mounts);
	return cgroups;
}

static void forget(struct cgroups *cgroups, struct cgroup *cgroup)
{
	HASH_DEL(cgroups->known, cgroup);
	free(cgroup);
}

void cgroups_free(struct cgroups *cgroups)
{
	while (cgroups->known)
		forget(cgroups, cgroups->known);
	close_cleanup(&cgroups->mount_fd);
	free(cgroups->mount_path);
	free(cgroups);
}

static struct cgroup *find(struct cgroups *cgroups, uint64_t id)
{
	struct cgroup *cgroup;

	HASH_FIND(hh, cgroups->known, &id, sizeof(id), cgroup);
	return cgroup;
}

void cgroups_note(struct cgroups *cgroups, uint64_t id, const char *path)
{
	if (find(cgroups, id))
		return;
	if (HASH_COUNT(cgroups->known) >= MAX_CGROUPS)
		forget(cgroups, cgroups->known);
	struct cgroup *cgroup = xcalloc(1, sizeof(*cgroup) + strlen(path) + 1);
	cgroup->id = id;
	memcpy(cgroup->path, path, strlen(path));
	HASH_ADD(hh, cgroups->known, id, sizeof(id), cgroup);
}

/* A cgroup's ID is its file handle, so this works after the sampled process has gone. */
static void look_up(struct cgroups *cgroups, uint64_t id)
{
	AUTO_FREE struct file_handle *handle = xmalloc(sizeof(*handle) + sizeof(id));
	char link[32], path[PATH_MAX] = "";

	*handle = (struct file_handle){ sizeof(id), HANDLE_TYPE_KERNFS };
	memcpy(handle->f_handle, &id, sizeof(id));
	AUTO_CLOSE int fd = open_by_handle_at(cgroups->mount_fd, handle, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	size_t prefix = strlen(cgroups->mount_path);
	if (readlink(link, path, sizeof(path) - 1) > 0 &&
	    !strncmp(path, cgroups->mount_path, prefix))
		cgroups_note(cgroups, id, path[prefix] ? path + prefix : "/");
}

const char *cgroups_path(struct cgroups *cgroups, uint64_t id)
{
	if (!cgroups->ids_are_unified || !id)
		return NULL;
	if (!find(cgroups, id) && cgroups->mount_fd >= 0)
		look_up(cgroups, id);
	const struct cgroup *cgroup = find(cgroups, id);
	/* Until some controller is enabled in the hierarchy, every task reports the root's ID. */
	return cgroup && strcmp(cgroup->path, "/") != 0 ? cgroup->path : NULL;
}

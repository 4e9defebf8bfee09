/* The state folder: making it, locking it and measuring it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/log.h"
#include "daemon/store/internal.h"
#include "daemon/store/schema.h"

#define NAMES_FILE "names.db"

DEFINE_CLEANUP(DIR *, closedir)

static int make_folder(const char *path)
{
	AUTO_FREE char *parent = xstrdup(path);

	for (char *slash = parent; *slash && (slash = strchr(slash + 1, '/'));) {
		if (!slash[strspn(slash, "/")])
			break;
		*slash = '\0';
		if (mkdir(parent, 0755) < 0 && errno != EEXIST)
			return -1;
		*slash = '/';
	}
	return mkdir(path, 0700) < 0 && errno != EEXIST ? -1 : 0;
}

static bool is_ours(const char *name)
{
	return !strncmp(name, SCHEMA_FILE, strlen(SCHEMA_FILE)) ||
	       !strncmp(name, NAMES_FILE, strlen(NAMES_FILE));
}

/*
 * A folder that is open to others is closed, unless it serves them too, as /tmp or a home folder
 * does. Then only our files are closed, so they must really be ours.
 */
static bool close_to_others(const char *path, int fd, mode_t mode)
{
	CLEANUP(closedir) DIR *folder = opendir(path);
	bool shared = mode & S_ISVTX;
	struct stat status;

	for (struct dirent *file; folder && (file = readdir(folder));) {
		const char *name = file->d_name;

		if (!is_ours(name)) {
			shared |= strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
				  strcmp(name, "lost+found") != 0;
		} else if ((mode & 022) && fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
			   status.st_uid != geteuid()) {
			log_error("%s/%s belongs to another user. Give profd a folder of its own "
				  "with "
				  "--state-dir",
				  path, name);
			return false;
		}
	}
	if (shared || fchmod(fd, 0700) < 0)
		log_warning(
			"the state folder %s is open to other users. profd's files in it are not, "
			"but a folder of its own would be safer",
			path);
	return true;
}

int folder_lock(const char *path)
{
	AUTO_CLOSE int fd =
		make_folder(path) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		log_error(
			"cannot use %s as the state folder: %m. Choose one that profd may write to "
			"with --state-dir",
			path);
		return -1;
	}
	if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno == EWOULDBLOCK)
			log_error("another profd is already running on the state folder %s. Stop "
				  "it, or "
				  "give this one its own --state-dir and --socket",
				  path);
		else
			log_error("cannot lock the state folder %s: %m. Choose one on a local file "
				  "system with --state-dir",
				  path);
		return -1;
	}
	if ((status.st_mode & 077) && !close_to_others(path, fd, status.st_mode))
		return -1;
	return TAKE_FD(fd);
}

static bool belongs_to(const char *name, const char *database)
{
	size_t length = strlen(database);

	return !strncmp(name, database, length) && (!name[length] || name[length] == '-');
}

struct folder_usage folder_usage(const struct store *store)
{
	CLEANUP(closedir) DIR *folder = opendir(store->config->state_dir);
	struct folder_usage usage = { 0 };
	struct stat status;

	for (struct dirent *file; folder && (file = readdir(folder));) {
		if (fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(status.st_mode))
			continue;
		usage.total_bytes += status.st_size;
		if (belongs_to(file->d_name, NAMES_FILE))
			usage.names_bytes += status.st_size;
		else if (!belongs_to(file->d_name, SCHEMA_FILE))
			usage.other_bytes += status.st_size;
	}
	return usage;
}

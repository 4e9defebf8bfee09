/* The state folder: making it, locking it and measuring it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/log.h"
#include "daemon/store/internal.h"
#include "daemon/store/schema.h"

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
	/* Closing such a folder to others would break everyone else who uses it. */
	if (status.st_mode & S_ISVTX) {
		log_error("%s is shared with other users. Give profd a folder of its own, as in "
			  "--state-dir %s/profd",
			  path, path);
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
	if ((status.st_mode & 077) && fchmod(fd, 0700) < 0) {
		log_error("cannot close the state folder %s to other users: %m. Make profd's user "
			  "its "
			  "owner, or choose another with --state-dir",
			  path);
		return -1;
	}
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
		if (belongs_to(file->d_name, "names.db"))
			usage.names_bytes += status.st_size;
		else if (!belongs_to(file->d_name, SCHEMA_FILE))
			usage.other_bytes += status.st_size;
	}
	return usage;
}

#include "daemon/symbols/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <utlist.h>
#include <xxhash.h>

#include "daemon/errand.h"

#define PATIENCE_NS (3 * NS_PER_S)
#define MAX_ABANDONED 12

/* Apart from the unwinder's lanes, which we would hold up. */
#define LANE(number) (UINT64_C(1) << 62 | ((number)&UINT32_MAX))
#define LANE_INSTALLED LANE(0)

struct probe {
	void (*run)(struct probe *probe);
	uint64_t lane;
	bool abandoned, finished;
	struct probe *prev, *next;

	struct file *input; /* a file, or a root */
	struct debugfile_search search;
	struct origin origin;
	uint64_t mapped_stamp, known_stamps[2];
	ARRAY(char *) strings;
	struct found found;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct probe *abandoned;
static ARRAY(struct file *) unclosed; /* their filesystem took no more errands */
static _Atomic unsigned open_count;

struct file *file_new(int fd)
{
	struct statx known = { 0 };

	if (fd < 0)
		return NULL;
	struct file *file = NEW(struct file);
	statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_MTIME, &known);
	*file = (struct file){ fd, makedev(known.stx_dev_major, known.stx_dev_minor), 1,
			       known.stx_size,
			       file_written_ns(known.stx_mtime.tv_sec, known.stx_mtime.tv_nsec) };
	open_count++;
	return file;
}

struct file *file_get(struct file *file)
{
	if (file)
		file->references++;
	return file;
}

static void close_file(struct file *file)
{
	close(file->fd);
	free(file);
	open_count--;
}

/* Once one close returns, the filesystem answers again. */
static void run_close(void *context)
{
	struct file *file = context;
	uint64_t device = file->device;

	while (file) {
		close_file(TAKE(file));
		pthread_mutex_lock(&lock);
		for (size_t i = 0; i < unclosed.count && !file; i++) {
			if (unclosed.items[i]->device != device)
				continue;
			file = unclosed.items[i];
			unclosed.items[i] = unclosed.items[--unclosed.count];
		}
		pthread_mutex_unlock(&lock);
	}
}

void file_put(struct file *file)
{
	if (!file || --file->references)
		return;
	struct errand *errand = errand_start(LANE(~file->device), run_close, NULL, file);

	if (!errand) {
		pthread_mutex_lock(&lock);
		ARRAY_PUSH(unclosed, file);
		pthread_mutex_unlock(&lock);
	}
	errand_put(errand);
}

unsigned files_count(void)
{
	return open_count;
}

void found_deinit(struct found *found)
{
	file_put(TAKE(found->file));
}

static struct probe *probe_new(void (*run)(struct probe *probe), uint64_t lane)
{
	struct probe *probe = NEW(struct probe);

	probe->run = run;
	probe->lane = lane;
	return probe;
}

static char *probe_keep(struct probe *probe, const char *text)
{
	ARRAY_PUSH(probe->strings, xstrdup(text));
	return probe->strings.items[probe->strings.count - 1];
}

static void probe_run(void *context)
{
	struct probe *probe = context;

	probe->run(probe);
	pthread_mutex_lock(&lock);
	probe->finished = true;
	if (probe->abandoned)
		DL_DELETE(abandoned, probe);
	pthread_mutex_unlock(&lock);
}

static void probe_free(void *context)
{
	struct probe *probe = context;

	ARRAY_FOREACH (text, probe->strings)
		free(*text);
	free(probe->strings.items);
	file_put(probe->input);
	found_deinit(&probe->found);
	free(probe);
}

/* A lane that hangs is not waited for again. Processes can make many of those that paths name. */
static void probe_finish(struct probe *probe, bool is_optional, struct found *found)
{
	const struct probe *other;
	unsigned count = 0;
	bool hangs = false;

	*found = (struct found){ 0 };
	pthread_mutex_lock(&lock);
	DL_FOREACH (abandoned, other) {
		hangs |= other->lane == probe->lane;
		count++;
	}
	pthread_mutex_unlock(&lock);
	if (hangs || (is_optional && count >= MAX_ABANDONED)) {
		probe_free(probe);
		return;
	}

	CLEANUP(errand_put)
	struct errand *errand = errand_start(probe->lane, probe_run, probe_free, probe);
	if (!errand)
		return;
	errand_wait(errand, PATIENCE_NS);
	pthread_mutex_lock(&lock);
	if (probe->finished) {
		*found = probe->found;
		probe->found.file = NULL;
	} else {
		probe->abandoned = true;
		DL_APPEND(abandoned, probe);
	}
	pthread_mutex_unlock(&lock);
}

static uint64_t folder_lane(const char *path, pid_t pid)
{
	const char *slash = strrchr(path, '/');

	return LANE(XXH3_64bits_withSeed(path, slash ? slash - path : 0, pid));
}

/* Section headers that are cut off still leave a file worth showing to the helper. */
static void take_file(struct probe *probe, struct file *file)
{
	probe->found.file = file;
	if (file)
		file_facts_read(&probe->found.facts, file->fd);
}

static void run_inspect(struct probe *probe)
{
	take_file(probe, file_get(probe->input));
}

void files_inspect(struct file *file, struct found *found)
{
	struct probe *probe = probe_new(run_inspect, LANE(file->device));

	probe->input = file_get(file);
	probe_finish(probe, false, found);
}

static void take_debug_file(struct probe *probe, int fd)
{
	char link[32];

	probe->found.is_known = fd == -EEXIST;
	probe->found.file = file_new(fd);
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (fd >= 0)
		(void)!readlink(link, probe->found.path, sizeof(probe->found.path) - 1);
}

static void run_find_installed(struct probe *probe)
{
	take_debug_file(probe, debugfile_find_installed(&probe->search, &probe->found.facts));
	probe->found.is_installed = true;
}

static void run_find_nearby(struct probe *probe)
{
	AUTO_CLOSE int root_fd =
		!probe->input && probe->origin.pid ? origin_open_root(&probe->origin) : -1;

	take_debug_file(probe, debugfile_find_nearby(&probe->search,
						     probe->input ? probe->input->fd : root_fd,
						     &probe->found.facts));
}

static void probe_set_origin(struct probe *probe, const struct origin *origin)
{
	probe->origin = *origin;
	probe->origin.path = probe_keep(probe, origin->path);
}

static struct probe *search_new(void (*run)(struct probe *probe), uint64_t lane,
				const struct debugfile_search *search)
{
	struct probe *probe = probe_new(run, lane);

	probe->search = *search;
	for (size_t i = 0; i < search->debug_dir_count; i++)
		probe_keep(probe, search->debug_dirs[i]);
	probe->search.path = probe_keep(probe, search->path);
	probe->search.build_id = probe_keep(probe, search->build_id);
	probe->search.link = probe_keep(probe, search->link);
	probe->search.debug_dirs = probe->strings.items;
	return probe;
}

void files_find_debug(const struct debugfile_search *search, struct file *root,
		      const struct origin *origin, struct found *found)
{
	probe_finish(search_new(run_find_installed, LANE_INSTALLED, search), false, found);
	if (found->file || found->is_known)
		return;
	struct probe *probe = search_new(
		run_find_nearby, folder_lane(search->path, origin ? origin->pid : 0), search);
	probe->input = file_get(root);
	if (origin)
		probe_set_origin(probe, origin);
	probe_finish(probe, true, found);
}

static void run_open_path(struct probe *probe)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	const char *path = probe->strings.items[0];
	AUTO_CLOSE int path_fd = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
	struct stat file;

	if (path_fd < 0 || fstat(path_fd, &file))
		return;
	uint64_t stamp = probe->found.facts.stamp = file_stamp(&file);
	probe->found.is_known = stamp == probe->known_stamps[0] || stamp == probe->known_stamps[1];
	if (probe->found.is_known || (stamp != probe->mapped_stamp && !(file.st_mode & S_IROTH)))
		return;
	AUTO_CLOSE int root_fd = open("/", O_PATH | O_CLOEXEC);
	take_file(probe, file_new(open_regular(root_fd, path, RESOLVE_NO_SYMLINKS)));
}

void files_open_path(const char *path, uint64_t mapped_stamp, const uint64_t known_stamps[2],
		     struct found *found)
{
	if (*path != '/' || strstr(path, "/../")) {
		*found = (struct found){ 0 };
		return;
	}
	struct probe *probe = probe_new(run_open_path, folder_lane(path, 0));

	probe_keep(probe, path);
	probe->mapped_stamp = mapped_stamp;
	memcpy(probe->known_stamps, known_stamps, sizeof(probe->known_stamps));
	probe_finish(probe, true, found);
}

static void run_open_origin(struct probe *probe)
{
	take_file(probe, file_new(origin_open(&probe->origin)));
}

void files_open_origin(const struct origin *origin, struct found *found)
{
	struct probe *probe = probe_new(run_open_origin, folder_lane(origin->path, origin->pid));

	probe_set_origin(probe, origin);
	probe_finish(probe, true, found);
}

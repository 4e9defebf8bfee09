/* The errands that read binaries. No descriptor of a profiled program's file outlives its errand.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "daemon/binary/debugfile.h"
#include "daemon/binary/registry.h"
#include "daemon/binary/vdso.h"
#include "daemon/errand.h"

/* File times come from a clock that lags by up to a tick. */
#define TICK_NS (10 * NS_PER_MS)
#define LARGE_FILE_BYTES (4 * MIB)

static int64_t file_time_ns(struct timespec time)
{
	return CLAMP((int64_t)time.tv_sec, 0, INT64_MAX / NS_PER_S - 1) * NS_PER_S + time.tv_nsec;
}

static bool stamp_read(struct file_stamp *stamp, int fd)
{
	struct stat file;

	if (fstat(fd, &file))
		return false;
	*stamp = (struct file_stamp){ file.st_dev, file.st_ino, file.st_size,
				      file_time_ns(file.st_mtim), file_time_ns(file.st_ctim) };
	return true;
}

/* Unlinking a file changes its ctime, but not its content. */
static bool is_unchanged(const struct file_stamp *stamp, int fd)
{
	struct file_stamp now;

	return stamp_read(&now, fd) && now.inode == stamp->inode && now.bytes == stamp->bytes &&
	       now.modified_ns == stamp->modified_ns;
}

static int reopen(const struct load *load)
{
	const struct mapping *mapping = load->mapping;

	if (mapping->binary->memfd >= 0)
		return fcntl(mapping->binary->memfd, F_DUPFD_CLOEXEC, 0);
	AUTO_CLOSE int fd = origin_open(&load->origin);
	return fd >= 0 && is_unchanged(&mapping->stamp, fd) ? TAKE_FD(fd) : -ESTALE;
}

static void report_sighting(const struct load *load, struct binary *binary, int fd)
{
	struct binaries *binaries = load->binaries;
	AUTO_CLOSE int root_fd = origin_open_root(&load->origin);
	struct binary_id id = binary->id;
	struct binary_sighting sighting = { &id, &load->origin, fd, MAX(root_fd, -1) };

	id.path = load->mapping->path;
	pthread_mutex_lock(&binaries->lock);
	binary->offered_ns = clock_ns(CLOCK_MONOTONIC);
	sighting.unwind_source = binary->unwind_source;
	sighting.unwind_advice = binary->unwind_advice;
	pthread_mutex_unlock(&binaries->lock);
	binaries->sighted(binaries->context, &sighting);
}

/* Large tables load one at a time, to bound memory, unless the one in front is stuck. */
static bool take_turn(struct binaries *binaries)
{
	struct timespec due = timespec_from_ns(clock_ns(CLOCK_REALTIME) + 2 * NS_PER_S);

	return !sem_timedwait(&binaries->turn, &due);
}

static void load_contents(struct binaries *binaries, struct binary *binary, int fd,
			  const struct file_stamp *stamp)
{
	pthread_mutex_lock(&binaries->lock);
	bool is_loaded = binary->contents;
	pthread_mutex_unlock(&binaries->lock);
	if (is_loaded)
		return;

	bool is_large = binary->layout.file_bytes > LARGE_FILE_BYTES;
	bool has_turn = is_large && take_turn(binaries);
	CLEANUP(contents_put) struct contents *contents = contents_new(binary, fd);

	if (has_turn)
		sem_post(&binaries->turn);
	if (stamp && binary->memfd < 0 && !is_unchanged(stamp, fd))
		return;
	pthread_mutex_lock(&binaries->lock);
	if (!binary->contents) {
		binary->unwind_source = tables_source(&contents->tables);
		binary->unwind_advice = tables_advice(&contents->tables, &binary->layout);
		binary->contents = TAKE(contents);
		binary->used_ns = clock_ns(CLOCK_MONOTONIC);
		binaries->loads++;
		registry_trim(binaries, binary);
	}
	pthread_mutex_unlock(&binaries->lock);
}

/* Returns the one binary of that identity, with a reference. */
static struct binary *intern(struct binaries *binaries, struct binary *candidate)
{
	struct binary *binary;

	pthread_mutex_lock(&binaries->lock);
	HASH_FIND(hh, binaries->all, &candidate->key, sizeof(candidate->key), binary);
	if (!binary) {
		binary = TAKE(candidate);
		HASH_ADD(hh, binaries->all, key, sizeof(binary->key), binary);
	}
	binary->references++;
	pthread_mutex_unlock(&binaries->lock);
	if (candidate)
		binary_free(candidate);
	return binary;
}

/* The binary of a file that was read before and has not changed since, with a reference. */
static struct binary *recall(const struct load *load, const struct file_stamp *stamp)
{
	struct binary *binary = NULL;

	pthread_mutex_lock(&load->binaries->lock);
	const struct known_file *file = registry_find_file(load->binaries, load->mapping);
	if (file && !memcmp(&file->stamp, stamp, sizeof(*stamp))) {
		binary = file->binary;
		binary->references++;
	}
	pthread_mutex_unlock(&load->binaries->lock);
	return binary;
}

/* In the kernel's records, the files of two btrfs snapshots look alike. */
static bool records_identify(int fd)
{
	struct statfs filesystem;

	return !fstatfs(fd, &filesystem) && (uint32_t)filesystem.f_type != BTRFS_SUPER_MAGIC;
}

static int load_file(const struct load *load)
{
	struct binaries *binaries = load->binaries;
	int64_t checked_ns = clock_ns(CLOCK_REALTIME) - TICK_NS;
	AUTO_CLOSE int fd = origin_open(&load->origin);
	struct file_stamp stamp;
	int error;

	if (fd < 0 || !stamp_read(&stamp, fd))
		return -ENOENT;
	struct binary *binary = recall(load, &stamp);
	if (!binary) {
		if (!(binary = binary_new(fd, load->mapping->path, &error)))
			return error;
		binary = intern(binaries, binary);
		load_contents(binaries, binary, fd, &stamp);
		if (!is_unchanged(&stamp, fd)) {
			binary->references--;
			return -ESTALE;
		}
		report_sighting(load, binary, fd);
	}
	checked_ns = records_identify(fd) ? checked_ns : 0;

	pthread_mutex_lock(&binaries->lock);
	registry_add_file(binaries, load->mapping, &stamp, checked_ns, binary);
	registry_bind(load->mapping, binary, &stamp);
	binary->references--;
	pthread_mutex_unlock(&binaries->lock);
	return 0;
}

static int load_vdso(const struct load *load)
{
	struct binaries *binaries = load->binaries;
	bool is_foreign = load->word_bytes != sizeof(void *);
	AUTO_CLOSE int fd = vdso_open(&load->origin, load->word_bytes);
	int error = fd;
	struct binary *binary = fd < 0 ? NULL : binary_new(fd, "[vdso]", &error);

	if (binary) {
		binary->memfd = TAKE_FD(fd);
		binary = intern(binaries, binary);
		load_contents(binaries, binary, binary->memfd, NULL);
		report_sighting(load, binary, binary->memfd);
	}
	pthread_mutex_lock(&binaries->lock);
	/* A process that has gone had the same one as the last. */
	struct binary *found = !binary && is_foreign ? binaries->foreign_vdso : binary;
	if (found)
		registry_bind(load->mapping, found, &(struct file_stamp){ 0 });
	if (binary && is_foreign) {
		struct binary *last = binaries->foreign_vdso;

		binaries->foreign_vdso = binary;
		binary = last;
	}
	if (binary)
		binary->references--;
	pthread_mutex_unlock(&binaries->lock);
	return found ? 0 : error;
}

static void load_binary(const struct load *load)
{
	pthread_mutex_lock(&load->binaries->lock);
	bool is_known = registry_bind_known(load->binaries, load->mapping);
	pthread_mutex_unlock(&load->binaries->lock);

	if (!is_known && (load->mapping->is_vdso ? load_vdso(load) : load_file(load)) == -ENOEXEC)
		load->mapping->state = MAPPING_JIT;
}

static void load_debug_tables(const struct load *load, int fd)
{
	struct binaries *binaries = load->binaries;
	struct binary *binary = load->mapping->binary;
	AUTO_CLOSE int root_fd = origin_open_root(&load->origin);
	struct binary_id id = binary->id;

	id.path = load->mapping->path;
	AUTO_CLOSE int debug_fd = debugfile_open(binaries->config, &id, fd, MAX(root_fd, -1));
	if (debug_fd < 0)
		return;
	AUTO_FREE struct tables *tables = NEW(struct tables);
	tables_load_debug(tables, &binary->layout, debug_fd);
	if (!tables->debug_frame.keys.count) {
		tables_deinit(tables);
		return;
	}
	pthread_mutex_lock(&binaries->lock);
	load->contents->bytes += tables_bytes(tables);
	load->contents->debug_tables = TAKE(tables);
	binary->unwind_source = ".debug_frame of its debug file";
	binary->unwind_advice = "";
	binary_renew_serial(binary);
	registry_trim(binaries, binary);
	pthread_mutex_unlock(&binaries->lock);
	if (fd >= 0)
		report_sighting(load, binary, fd);
}

static void load_code(const struct load *load, int fd)
{
	struct code_chunk *chunk = load->chunk;
	uint64_t file_bytes = load->mapping->binary->layout.file_bytes;
	size_t bytes = MIN(file_bytes - MIN(chunk->offset, file_bytes), CODE_CHUNK_BYTES);
	AUTO_FREE uint8_t *data = xmalloc(bytes + 1);

	if (read_at(fd, data, bytes, chunk->offset))
		return;
	pthread_mutex_lock(&load->binaries->lock);
	chunk->data = TAKE(data);
	chunk->bytes = bytes;
	pthread_mutex_unlock(&load->binaries->lock);
}

static void run(void *context)
{
	const struct load *load = context;

	if (load->kind == LOAD_BINARY) {
		load_binary(load);
		return;
	}
	AUTO_CLOSE int fd = reopen(load);
	if (load->kind == LOAD_DEBUG_TABLES)
		load_debug_tables(load, MAX(fd, -1));
	else if (fd >= 0 && load->kind == LOAD_SIGHTING)
		report_sighting(load, load->mapping->binary, fd);
	else if (fd >= 0 && load->kind == LOAD_CONTENTS)
		load_contents(load->binaries, load->mapping->binary, fd, &load->mapping->stamp);
	else if (fd >= 0)
		load_code(load, fd);
}

static void finish(void *context)
{
	struct load *load = context;

	pthread_mutex_lock(&load->binaries->lock);
	if (load->fetch)
		load->fetch->running = false;
	if (load->kind == LOAD_BINARY && load->mapping->state == MAPPING_LOADING) {
		load->mapping->state = MAPPING_FAILED;
		load->binaries->failures++;
	}
	pthread_mutex_unlock(&load->binaries->lock);
	contents_put(load->contents);
	mapping_put(load->mapping);
	free(load);
}

void loader_start(const struct load *request, const struct asker *asker)
{
	struct load *load = xmemdup(request, sizeof(*request));
	const struct mapping *mapping = mapping_get(load->mapping);

	if (load->contents)
		load->contents->references++;
	load->word_bytes = asker->word_bytes;
	load->origin = (struct origin){
		.pid = asker->pid,
		.tid = asker->tid,
		.start = mapping->start,
		.end = mapping->end,
		.device = mapping->device,
		.inode = mapping->inode,
		.mapped_ns = mapping->mapped_ns,
		.path = mapping->path,
	};
	memcpy(load->origin.relatives, asker->relatives, sizeof(asker->relatives));
	uint64_t lane = mapping->is_vdso ? ERRAND_LANE_PROCESS(asker->pid) : mapping->device;
	errand_put(errand_start(lane, run, finish, load));
}

#include "daemon/status.h"

#include <dirent.h>
#include <string.h>

#include "daemon/capture/sampler.h"
#include "daemon/errand.h"
#include "daemon/query/query.h"
#include "daemon/record/recording.h"
#include "daemon/symbols/symbols.h"

static int64_t memory_bytes(const char *status, const char *key)
{
	const char *line = status ? strstr(status, key) : NULL;

	return line ? strtoll(line + strlen(key), NULL, 10) * KIB : 0;
}

static int count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	if (!folder)
		return 0;
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count - 1;
}

static void own_status(const struct daemon *daemon, json_object *section)
{
	AUTO_FREE char *memory = read_file("/proc/self/status", MIB, &(size_t){ 0 });
	int64_t uptime_ns = clock_ns(CLOCK_BOOTTIME) - daemon->started_ns;

	json_set_string(section, "version", PROFD_VERSION);
	json_set_int(section, "pid", getpid());
	json_set_int(section, "started_s", (clock_ns(CLOCK_REALTIME) - uptime_ns) / NS_PER_S);
	json_set_int(section, "uptime_s", uptime_ns / NS_PER_S);
	json_set_int(section, "cpu_ns",
		     clock_ns(CLOCK_PROCESS_CPUTIME_ID) + symbols_cpu_ns(daemon->backend.symbols));
	json_set_int(section, "rss_bytes", memory_bytes(memory, "VmRSS:"));
	json_set_int(section, "peak_rss_bytes", memory_bytes(memory, "VmHWM:"));
	json_set_int(section, "max_memory_bytes", daemon->config.max_memory_bytes);
	json_set_int(section, "descriptors", count_descriptors());
}

void daemon_status(void *context, json_object *status)
{
	const struct daemon *daemon = context;
	const struct server_backend *parts = &daemon->backend;
	atomic_bool cancelled = false;

	own_status(daemon, json_section(status, "daemon"));
	sampler_status(parts->sampler, status);
	store_status(parts->store, status);
	symbols_status(parts->symbols, status);
	query_status(&(struct query){ parts->store, parts->symbols, &cancelled }, status);
	errands_status(status);
	record_status(status);
}

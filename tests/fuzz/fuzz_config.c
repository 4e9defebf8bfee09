/* The config file, and through it spans and sizes. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/log.h"
#include "daemon/config.h"

static unsigned messages;

static void count_message(int priority, const char *line)
{
	messages++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("config", 0);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	struct config config;

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	log_redirect(count_message);
	messages = 0;
	if (config_load(&config, 3, (char *[]){ "profd", "--config", path, NULL }) >= 0) {
		assert(messages);
		return 0;
	}
	assert(!messages && *config.socket == '/' && *config.state_dir == '/');
	assert(config.frequency_hz && config.cpu_budget > 0 && config.cpu_budget <= 1);
	assert(config.retention_ns > 0 && config.max_size_bytes > 0 && config.max_memory_bytes > 0);
	config_deinit(&config);
	return 0;
}

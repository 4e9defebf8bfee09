#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/binary/debugfile_facts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", 0);
	struct file_facts facts;

	if (write(fd, data, size) != (ssize_t)size)
		abort();
	file_facts_read(&facts, fd);
	assert(!strchr(facts.link, '/'));
	assert(!facts.build_id[strspn(facts.build_id, "0123456789abcdef")]);
	assert(!facts.alt_build_id[strspn(facts.alt_build_id, "0123456789abcdef")]);
	close(fd);
	return 0;
}

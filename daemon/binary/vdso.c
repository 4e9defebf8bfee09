#include "daemon/binary/vdso.h"

#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "common/util.h"

#define MAX_BYTES (256 * KIB)

static int memfd_with(const void *image, size_t bytes)
{
	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);

	if (fd < 0 || write(fd, image, bytes) != (ssize_t)bytes)
		return -EIO;
	return TAKE_FD(fd);
}

int vdso_open(const struct origin *origin, unsigned word_bytes)
{
	const ElfW(Ehdr) *own = (const void *)getauxval(AT_SYSINFO_EHDR);

	/* The section headers come last. */
	if (own && word_bytes == sizeof(void *))
		return memfd_with(own, own->e_shoff + own->e_shnum * own->e_shentsize);

	size_t bytes = MIN(origin->end - origin->start, MAX_BYTES);
	AUTO_FREE void *image = xmalloc(bytes);
	struct iovec local = { image, bytes }, remote = { (void *)(uintptr_t)origin->start, bytes };

	if (process_vm_readv(origin->tid, &local, 1, &remote, 1, 0) != (ssize_t)bytes)
		return -ESRCH;
	/* The process may have moved on, and then this is not the vDSO. */
	return memcmp(image, ELFMAG, SELFMAG) ? -ESTALE : memfd_with(image, bytes);
}

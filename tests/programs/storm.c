/* Maps code often enough to overflow the ring of records, then becomes ./blue. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "subject.h"

int main(void)
{
	int fd = open("/proc/self/exe", O_RDONLY);

	BURN(20000000);
	for (int i = 0; i < 20000; i++)
		munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0), 4096);
	return execl("./blue", "blue", NULL);
}

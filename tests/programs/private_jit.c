/* Spins in x86 code that it made itself, and names that code in a perf map that only it can read.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void)
{
	static const unsigned char jump_to_self[] = { 0xeb, 0xfe };
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	umask(077);
	FILE *map = fopen(path, "w");

	if (code == MAP_FAILED || !map)
		return 1;
	memcpy(code, jump_to_self, sizeof(jump_to_self));
	fprintf(map, "%lx %zx made_up\n", (unsigned long)code, sizeof(jump_to_self));
	fclose(map);
	((void (*)(void))code)();
}

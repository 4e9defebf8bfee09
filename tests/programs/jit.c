/*
 * A tiny JIT: it runs the same anonymous code as "first" and then as "second", for as much CPU time
 * each. jit MODE, where MODE is "map", "late" (the map is written at exit) or "none".
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CODE_BYTES 256

/* It refers to nothing outside itself, so it runs anywhere. */
__attribute__((noipa)) static void model(void)
{
	for (volatile int round = 0; round < 1000000; round++)
		;
}

static void announce(const void *code, const char *name)
{
	char path[32];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "a");
	if (map) {
		fprintf(map, "%p %x %s\n", code, CODE_BYTES, name);
		fclose(map);
	}
}

static void run(void (*code)(void))
{
	for (clock_t started = clock(); clock() - started < CLOCKS_PER_SEC / 3;)
		code();
}

int main(int argc, char **argv)
{
	char *code = mmap(NULL, CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (argc != 2 || code == MAP_FAILED)
		return 1;
	memcpy(code, model, CODE_BYTES);
	__builtin___clear_cache(code, code + CODE_BYTES);
	if (!strcmp(argv[1], "map"))
		announce(code, "first");
	run((void (*)(void))code);
	if (!strcmp(argv[1], "map"))
		announce(code, "second");
	run((void (*)(void))code);
	if (!strcmp(argv[1], "late"))
		announce(code, "at_exit");
	return 0;
}

/* Runs until it is ended, with a stack that is nearly never the same twice. */
#include <stdint.h>

static volatile uint64_t sink;

/* Each bit of the path picks one of two call sites. */
__attribute__((noinline)) static void descend(uint64_t path, int depth)
{
	if (!depth) {
		for (int i = 0; i < 2000; i++)
			sink += i;
	} else if (path & 1) {
		descend(path >> 1, depth - 1);
		sink++;
	} else {
		descend(path >> 1, depth - 1);
		sink--;
	}
}

int main(void)
{
	for (uint64_t path = 1;; path = path * 6364136223846793005U + 1442695040888963407U)
		descend(path >> 16, 48);
}

/* On 32-bit ARM, pushes() has the first VFP or NEON instruction after each sleep, which traps. */
#include <unistd.h>

#include "subject.h"

FRAME static void pushes(void)
{
#ifdef NEON
	/* The second half of this one reads as "add sp, #16". No caller keeps anything in d11. */
	__asm__ volatile("vhadd.s8 d11, d0, d4" ::: "r4", "lr");
#else
	__asm__ volatile("nop" ::: "d8", "d9", "lr");
#endif
}

/* Its frame is as large as the vpush, so a rule that is early skips just this function. */
FRAME static void sleeps(void)
{
	for (int i = 0; i < 100; i++) {
		usleep(1);
		pushes();
		__asm__ volatile("" ::: "r5", "r6");
	}
}

int main(void)
{
	while (running())
		sleeps();
	return 0;
}

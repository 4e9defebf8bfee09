/* On 32-bit ARM, the vpush in pushes() is the first VFP instruction after each sleep, and traps. */
#include <unistd.h>

#include "subject.h"

FRAME static void pushes(void)
{
	__asm__ volatile("nop" ::: "d8", "d9", "lr");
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

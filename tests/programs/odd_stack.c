/*
 * Spins with an odd stack pointer. Without address randomisation that is near the top of the
 * address space, where the kernel's samples take an odd size and it logs a warning. For guests
 * only.
 */
#include "subject.h"

#ifdef __x86_64__
#define ODD_SPIN "sub $3, %%rsp; 1: sub $1, %0; jnz 1b; add $3, %%rsp"
#else
#define ODD_SPIN "sub sp, sp, #3; 1: subs %0, %0, #1; bne 1b; add sp, sp, #3"
#endif

int main(void)
{
	while (running()) {
		long rounds = 10000000;

		__asm__ volatile(ODD_SPIN : "+r"(rounds) : : "cc");
	}
	return 0;
}

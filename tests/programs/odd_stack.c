/*
 * Spins with an odd stack pointer near the top of the address space, where the kernel's samples
 * take an odd size and it logs a warning. For guests only.
 */
#include "subject.h"

#ifdef __x86_64__
/* The top depends on whether page tables have four levels or five. */
#define SPIN_AT(sp) "mov $" sp ", %%rsp; mov %1, %0; 1: sub $1, %0; jnz 1b;"
#define ODD_SPIN                                                                                   \
	"mov %%rsp, %2;" SPIN_AT("0x7fffffffe003") SPIN_AT("0xffffffffffe003") "mov %2, %%rsp"
#else
/* Without address randomisation, the stack is there already. */
#define ODD_SPIN "sub sp, sp, #3; mov %0, %1; 1: subs %0, %0, #1; bne 1b; add sp, sp, #3"
#endif

int main(void)
{
	while (running()) {
		long left, rounds = 10000000, saved;

		__asm__ volatile(ODD_SPIN : "=r"(left), "+r"(rounds), "=r"(saved) : : "cc");
	}
	return 0;
}

/* Which architectures the processes of this host can have. */
#include <linux/perf_event.h>

#include "daemon/unwind/arch.h"

#if defined(__x86_64__)

/* ax, bx, cx, dx, si, di, bp, sp and ip, then r8 to r15. */
uint64_t arch_sample_mask(void)
{
	return 0xff01ff;
}

const struct arch *arch_for_abi(uint64_t abi)
{
	return abi == PERF_SAMPLE_REGS_ABI_64 ? &arch_x86_64 : &arch_i386;
}

#else

uint64_t arch_sample_mask(void)
{
	return 1;
}

const struct arch *arch_for_abi(uint64_t abi)
{
	return NULL;
}

#endif

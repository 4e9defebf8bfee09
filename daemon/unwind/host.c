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

#elif defined(__aarch64__)

/* x0 to x30, sp and pc. A 32-bit process has its r0 to r14 in the first. */
uint64_t arch_sample_mask(void)
{
	return REGISTER_BIT(33) - 1;
}

const struct arch *arch_for_abi(uint64_t abi)
{
	return abi == PERF_SAMPLE_REGS_ABI_64 ? &arch_arm64 : &arch_arm;
}

#elif defined(__arm__)

/* r0 to r15. Under a 64-bit kernel, too, number 15 is a 32-bit process's pc. */
uint64_t arch_sample_mask(void)
{
	return REGISTER_BIT(16) - 1;
}

const struct arch *arch_for_abi(uint64_t abi)
{
	return abi == PERF_SAMPLE_REGS_ABI_32 ? &arch_arm : NULL;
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

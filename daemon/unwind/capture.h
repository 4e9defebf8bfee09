/* The user side of a sample: all that the unwinder has to go on. */
#pragma once

#include <sys/types.h>

#include "common/util.h"

/* The most that a record can hold. It costs ring space, not time. */
#define CAPTURE_STACK_BYTES 65528

/* A word of a record, which may lie at any address. */
typedef uint64_t record_word __attribute__((aligned(1)));

struct user_capture {
	uint64_t abi;		      /* PERF_SAMPLE_REGS_ABI_*; NONE in a kernel thread */
	const record_word *registers; /* those of arch_sample_mask(), lowest bit first */
	size_t register_count;
	const uint8_t *stack; /* from the stack pointer up */
	size_t stack_bytes;
	const record_word *chain; /* the kernel's walk of the frame pointers; chain[0] is the pc */
	size_t chain_depth;
	const struct perf_branch_entry *branches; /* an LBR call stack, innermost first */
	size_t branch_count;
	uint64_t pc, sp; /* all that is known of a blocked thread, which has no `registers` */
	bool is_in_kernel;
};

/* Generated code, read from the process that runs it. One set of windows serves one worker. */
#pragma once

#include "daemon/binary/binaries.h"
#include "daemon/unwind/arch.h"

struct jit_windows *jit_windows_new(void);
void jit_windows_free(struct jit_windows *windows);

/* The code around an address, good until the next call; NULL if it has to be fetched first. */
struct code *jit_windows_find(struct jit_windows *windows, uint64_t image, uint64_t address,
			      struct asker *asker);

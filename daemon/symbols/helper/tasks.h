/* The work that a helper does. Each task returns NULL, or a phrase that says what went wrong. */
#pragma once

#include <libelf.h>

#include "daemon/symbols/chunk.h"
#include "daemon/symbols/helper/wire.h"

const char *task_symbols(Elf *elf, emit_fn *emit, uint64_t *sources);

/* The addresses ascend. `alt` is the dwz file, or NULL. */
const char *task_places(Elf *elf, Elf *alt, const uint64_t *addresses, size_t count, emit_fn *emit);

const char *task_copy(Elf *elf, emit_fn *emit);

/* A name that is not mangled, or whose readable form is too long, comes back empty. */
const char *task_demangle(const char *names, size_t bytes, emit_fn *emit);

const char *task_fetch(const char *url, emit_fn *emit, uint64_t *http_status);

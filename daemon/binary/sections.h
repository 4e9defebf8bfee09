/* Finds ELF sections by name. */
#pragma once

#include <gelf.h>

#include "common/util.h"

DEFINE_CLEANUP(Elf *, elf_end)

/* The first section of that name that has bytes in the file, or NULL. */
Elf_Scn *section_find(Elf *elf, const char *name, GElf_Shdr *header);

#pragma once

#include <sys/types.h>

/* Makes the missing folders above a path, whatever the umask. Using the path shows a failure. */
void parents_make(const char *path, mode_t mode);

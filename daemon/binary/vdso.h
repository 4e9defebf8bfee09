/* The vDSO as a file, so that it is read like any other binary. */
#pragma once

#include "daemon/binary/origin.h"

/*
 * A memfd with the image that a process has mapped there, or -errno. One of another word size than
 * the daemon's is read from the process, which may block for good.
 */
int vdso_open(const struct origin *origin, unsigned word_bytes);

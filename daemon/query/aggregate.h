/* Sums a scan's entries into the tables of a profile. */
#pragma once

#include "daemon/query/scan.h"

/* Runs a scan that was just begun to its end. Frames and binaries that nothing uses may be left. */
void aggregate(struct scan *scan, enum grouping grouping);

/*
 * Work that may block for good, such as any access to a profiled program's files. It runs on a
 * pool of threads that nobody joins, so a hung filesystem costs threads and never sampling.
 */
#pragma once

#include "common/json.h"

struct errand;

/*
 * Queues run(context). release(context), which may be NULL, is called once the errand has run and
 * its handle is put back. So an errand that is given up on must own all that it touches.
 *
 * Errands of one lane share a fate: a lane is a filesystem's device number or ERRAND_LANE_PROCESS.
 * A lane runs one errand at a time, and one more for each that is stuck, up to a few. An errand
 * for a lane that is past that, or for a full queue, is released and refused with NULL.
 */
struct errand *errand_start(uint64_t lane, void (*run)(void *), void (*release)(void *),
			    void *context);
#define ERRAND_LANE_PROCESS(pid) (UINT64_C(1) << 63 | (uint32_t)(pid))

/* True once it has run; its results may then be read. A timeout of 0 only looks. */
bool errand_wait(struct errand *errand, int64_t timeout_ns);

/* Puts the handle back. Takes NULL. */
void errand_put(struct errand *errand);
DEFINE_CLEANUP(struct errand *, errand_put)

/* Waits until no errand is left; false if some are stuck. For shutdown. */
bool errands_drain(int64_t timeout_ns);

/* The CPU time of the errands that have run. */
int64_t errands_cpu_ns(void);

/* Fills in the "errands" section. */
void errands_status(json_object *status);

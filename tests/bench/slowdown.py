"""How much slower a profiled program runs, beside perf, with every CPU busy.

A shared machine drifts by more than the effect, so the runs are short and paired. One copy of a
fixed computation is pinned to each CPU. They hop in and out of the sampled cgroup every half second
while the profiler keeps running, and the work done inside is compared with that done just before
and after. Outside the cgroup nothing is sampled, so the profiler has nothing to do.
"""

import mmap
import os
import statistics
import struct
import time

from peers import Perf, Workspace, system_profd, table, workspace

PAIRS = 50
PHASE_S = 0.5
PROGRAM = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(int count, char **words) {
    volatile long *done = mmap(0, 1 << 16, 3, MAP_SHARED, open("done", O_RDWR), 0);
    volatile unsigned long state[1024] = { 1 };
    for (done += 16 * atoi(words[1]);; ++*done)
        for (int i = 1; i < 1024; i++)
            state[i] = state[i - 1] * 6364136223846793005 + i;
}
"""


def slowdown(space: Workspace) -> str:
    cpus = sorted(os.sched_getaffinity(0))
    (space.folder / "done").write_bytes(bytes(1 << 16))
    (space.folder / "work.c").write_text(PROGRAM)
    space.shell("gcc -O2 work.c -o work")
    pids = [space.spawn(f"exec taskset -c {cpu} ./work {cpu}").pid for cpu in cpus]
    with (space.folder / "done").open("rb") as file:
        done = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    time.sleep(2)

    def rate(is_sampled: bool) -> float:
        for pid in pids:
            folder = space.cgroup if is_sampled else space.cgroup.parent
            (folder / "cgroup.procs").write_text(str(pid))
        marks = []
        for pause in PHASE_S, 0:
            marks.append((sum(struct.unpack_from("l", done, 128 * cpu)[0] for cpu in cpus),
                          time.monotonic()))
            time.sleep(pause)
        return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])

    try:
        rates = [rate(phase % 2 == 1) for phase in range(2 * PAIRS + 1)]
    finally:
        rate(True)
    losses = [1 - 2 * rates[i] / (rates[i - 1] + rates[i + 1]) for i in range(1, len(rates), 2)]
    error = 2 * statistics.stdev(losses) / PAIRS**0.5
    return f"{statistics.mean(losses):.2%} ± {error:.2%} (median {statistics.median(losses):.2%})"


def main() -> None:
    with workspace() as space:
        system_profd(space, hz=49)
        rows = [["profd", slowdown(space)]]
    with workspace() as space:
        perf = Perf(space, "dwarf", 49)
        rows.append(["perf record --call-graph dwarf", slowdown(space)])
        perf.stop()
    table(["at 49 Hz", "slowdown, with two standard errors"], rows)


if __name__ == "__main__":
    main()

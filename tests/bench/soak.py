"""Memory and descriptors under endless new processes, binaries and generated code.

For 20 minutes (or as many as the argument says) one loop runs 15 ms programs that are each a binary
never seen before, in cgroups that come and go, and another starts node again and again with a perf
map. The daemon samples at 199 Hz with its default limits.
"""

import sys
import time

from peers import cc, system_profd, table, workspace

CHURN = """
for ((i = 0; ; i++)); do
    mkdir {cgroup}/job$i; cp subject new$i; echo $i >> new$i
    sh -c "echo \\$\\$ > {cgroup}/job$i/cgroup.procs; exec ./new$i"
    rmdir {cgroup}/job$i; rm -f new$((i - 100)); sleep 0.05
done
"""
NODE = """
while :; do
    node --perf-basic-prof $SRC/chain.js & wait $!; sleep 4; rm -f /tmp/perf-$!.map isolate-*
done
"""


def soak(minutes: float) -> None:
    with workspace() as space:
        space.shell(cc("chain.c", "-DCPU_MS=15 -Wl,--build-id=none"))
        daemon = system_profd(space, "--cpu-budget", "1%", hz=199)
        loops = [space.spawn(CHURN.format(cgroup=space.cgroup)), space.spawn(NODE)]
        rows = []
        for tenth in range(1, 11):
            time.sleep(6 * minutes)
            assert all(loop.poll() is None for loop in loops)
            status = daemon.status()
            own, stacks = status["daemon"], status["stacks"]
            rows.append([f"{tenth * minutes / 10:g}", str(status["binaries"]["loads"]),
                         f"{own['rss_bytes'] / 2**20:.1f}", str(own["descriptors"]),
                         f"{status['store']['bytes'] / 2**20:.1f}",
                         f"{own['cpu_ns'] / 1e9:.1f}", f"{status['sampling']['effective_hz']:.0f}",
                         str(status["sampling"]["lost"]),
                         f"{stacks['whole'] / (stacks['whole'] + stacks['truncated']):.1%}"])
            print(*rows[-1], file=sys.stderr)
        table(["minute", "binaries read", "RSS, MiB", "descriptors", "disk, MiB", "CPU, s", "Hz",
               "lost", "whole"], rows)


if __name__ == "__main__":
    soak(float(sys.argv[1]) if sys.argv[1:] else 20)

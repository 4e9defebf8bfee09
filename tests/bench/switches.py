"""How much a recording slows a program that does little but switch contexts.

Two processes on one CPU pass a byte back and forth through pipes. Each way of recording is measured
in turn with a run that has no recording, many times over, and the slowdown is the median of those
pairs: 1 - round trips a second with it / without. profd's always-on sampling runs in both halves of
a pair. perf is limited to the same cgroup, and writes to /dev/null.
"""

import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import PROFCTL, Workspace, cc, workspace  # noqa: E402

PAIRS = 9
RUN_S = 2
TARGET = 0.10


def switches_per_second(space: Workspace) -> tuple[float, float]:
    """Round trips and context switches."""
    trips, switches, seconds = map(float, space.run(f"exec ./switches {RUN_S}").split())
    return trips / seconds, switches / seconds


def measure(space: Workspace, recorder: list[str]) -> tuple[list[float], float]:
    """The slowdown of each pair, and the switches a second without a recording."""
    slowdowns, rates = [], []
    for _ in range(PAIRS):
        alone, rate = switches_per_second(space)
        with subprocess.Popen(recorder, stdout=subprocess.DEVNULL,
                              stderr=subprocess.DEVNULL) as process:
            time.sleep(0.6)
            recorded, _ = switches_per_second(space)
            assert process.poll() is None, f"{recorder} has ended early"
            process.send_signal(signal.SIGINT)
        slowdowns.append(1 - recorded / alone)
        rates.append(rate)
    return slowdowns, statistics.median(rates)


def main() -> None:
    with workspace() as space:
        space.shell(cc("switches.c", output="switches"))
        daemon = space.profd(hz=49)
        record = [str(PROFCTL), "--socket", str(daemon.socket), "record", "--duration", "1m"]
        # perf mounts tracefs where it finds none, so it gets a mount namespace of its own.
        perf = ["unshare", "--mount", "perf", "record", "--quiet", "--output", "/dev/null", "-a"]
        recorders = {
            "profctl record --off-cpu": [*record, "--off-cpu"],
            "profctl record -e sched:sched_switch": [*record, "-e", "sched:sched_switch"],
            "perf record -e sched:sched_switch --call-graph dwarf":
                [*perf, "-e", "sched:sched_switch", "-G", space.cgroup.name, "--call-graph",
                 "dwarf"],
        }
        print(f"{'':54} slowdown  (quartiles)  switches/s   target: under {TARGET:.0%}")
        for name, recorder in recorders.items():
            slowdowns, rate = measure(space, recorder)
            low, median, high = statistics.quantiles(slowdowns)
            print(f"{name:54} {median:8.1%}  ({low:4.0%} {high:4.0%})  {rate:10,.0f}", flush=True)


if __name__ == "__main__":
    main()

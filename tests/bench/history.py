"""A simulated 64-CPU host, and how the store grows with processes and with history.

bench_history replays samples into a real store on a fast clock. The host has 100 services in
processes of 4 threads, and stacks about 20 frames deep that share their outer frames. No frame has
a name, so none merge in an answer. A real profd is then started on that store and profctl is timed
against it: `dump` as a report, and `timeline`, best of three for five minutes and once for all.

To stay within minutes, only the last 70 minutes are replayed sample by sample. Before that, one
sample in 10 (in 5 for the small hosts) stands for the others, which understates disk and
`timeline`. `--full` replays every sample of the large host, and takes about ten minutes.

"adding" is the peak memory of store and writer during the replay, and "querying" with a query over
all history on top, both without the simulation's own. "profd" is the peak RSS of the real daemon
after all the queries. "add" is store_add()'s CPU time for a stack that it has seen.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BUILD, Daemon, workspace  # noqa: E402

MIB = 1 << 20

# Samples a second, stacks, processes, hours, and how many samples one old one stands for.
LARGE = (3000, 200_000, 200, 24)
HOSTS = {
    "64 CPUs": (*LARGE, 10),
    "2 CPUs": (90, 10_000, 100, 24, 5),
    "10x processes": (90, 10_000, 1000, 24, 5),
    "10x history": (90, 10_000, 100, 240, 5),
}


def seconds(daemon: Daemon, command: str, since_s: int, runs: int) -> float:
    def once() -> float:
        start = time.monotonic()
        daemon.ctl(command, "--since", f"@{since_s}", timeout=600)
        return time.monotonic() - start

    return min(once() for _ in range(runs))


def measure(name: str, host: tuple[int, ...]) -> None:
    rate, _, _, hours, _ = host
    with workspace() as space:
        daemon = space.profd(start=False)
        replay = json.loads(subprocess.run(
            [BUILD / "tests" / "bench" / "bench_history", daemon.state, *map(str, host)],
            check=True, stdout=subprocess.PIPE).stdout)
        daemon.start()
        recent_s, all_s = replay["end_s"] - 300, replay["end_s"] - hours * 3600
        times = [seconds(daemon, "dump", recent_s, 3), seconds(daemon, "dump", all_s, 1),
                 seconds(daemon, "timeline", all_s, 1)]
        peak = daemon.status()["daemon"]["peak_rss_bytes"]
    disk, whole = replay["store"]["bytes"], replay["all"]
    print(f"{name}: {rate} samples/s for {hours} h; {whole['samples']} found, "
          f"{whole['omitted']} of them cut short\n"
          f"  dump 5m {times[0]:.2f} s, dump all {times[1]:.2f} s, timeline all {times[2]:.2f} s\n"
          f"  of which the query's CPU time: {replay['5m']['profile_ns'] / 1e9:.2f} s, "
          f"{whole['profile_ns'] / 1e9:.2f} s, {whole['timeline_ns'] / 1e9:.2f} s\n"
          f"  memory: adding {replay['adding_rss_bytes'] / MIB:.0f} MiB, "
          f"querying {replay['querying_rss_bytes'] / MIB:.0f} MiB, profd {peak / MIB:.0f} MiB\n"
          f"  disk {disk / MIB:.1f} MiB, {disk / replay['replayed']:.1f} bytes a replayed sample\n"
          f"  add {replay['add_ns']:.0f} ns, "
          f"writer {replay['writer_ns'] / replay['replayed']:.0f} ns a replayed sample", flush=True)


def main() -> None:
    hosts = {"64 CPUs, in full": (*LARGE, 1)} if "--full" in sys.argv else HOSTS
    for name, host in hosts.items():
        measure(name, host)


if __name__ == "__main__":
    main()

"""How the daemon's cost grows with the number of processes.

100 and then 1,000 Python processes wake now and then, and together do the same work. They are
sampled at 199 Hz for 30 seconds, after 15 to warm up.
"""

import time

from peers import dump_ms, system_profd, table, workspace

SLEEPERS = """
import os, random, time
for _ in range({count} - 1):
    if not os.fork():
        break
random.seed(os.getpid())
while True:
    time.sleep(random.random() * {count} / 50)
    sum(range(200000))
"""


def crowd(count: int) -> list[str]:
    with workspace() as space:
        (space.folder / "crowd.py").write_text(SLEEPERS.format(count=count))
        daemon = system_profd(space, hz=199)
        space.spawn("exec /usr/bin/python3 crowd.py")
        time.sleep(15)
        first = daemon.status()
        time.sleep(30)
        last = daemon.status()
        cpu_ns, samples = (last[section][key] - first[section][key]
                           for section, key in [("daemon", "cpu_ns"), ("sampling", "samples")])
        return [str(count), f"{cpu_ns / samples / 1000:.0f}",
                f"{last['daemon']['rss_bytes'] / 2**20:.0f}", dump_ms(daemon)]


if __name__ == "__main__":
    table(["processes", "µs of CPU a sample", "RSS, MiB", "dump --since 5m, ms"],
          [crowd(100), crowd(1000)])

"""Memory and query time with large symbol tables, beside perf report.

clang compiles C++ (libLLVM and libclang-cpp), and node runs a script, if it is installed,
sampled at 999 Hz by profd and by `perf record --call-graph dwarf` at once. Each query is a whole
`profctl dump` in folded format. The peer is `perf report --stdio --no-inline`, which also has to
unwind the stacks, as it does each time it is run. Memory is the peak RSS.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Daemon, workspace  # noqa: E402

HZ = 999
SOURCE = '#include <regex>\nstd::regex pattern("a");\n'
SCRIPT = ("for (let i = 0; i < 300; i++) JSON.parse(JSON.stringify("
          "Array.from({length: 5000}, (_, n) => ({n, text: `item ${n}`}))))")


def query_ms(daemon: Daemon, *options: str) -> float:
    began = time.monotonic()
    daemon.ctl("dump", "--since", "1h", "--format", "folded", *options)
    return (time.monotonic() - began) * 1000


def perf_report(perf: list[str], folder: Path) -> tuple[float, float]:
    began = time.monotonic()
    report = subprocess.Popen([*perf, "report", "-i", "perf.data", "--stdio", "--no-inline"],
                              cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(report.pid, 0)
    assert status == 0, "perf report failed"
    return (time.monotonic() - began) * 1000, usage.ru_maxrss / 1024


def measure(name: str, command: str) -> None:
    with workspace() as space:
        (space.folder / "source.cpp").write_text(SOURCE)
        perf = ["perf", "--buildid-dir", str(space.folder / "cache")]
        daemon = space.profd("--debug-dir", "/usr/lib/debug", hz=HZ)
        record = subprocess.Popen(
            [*perf, "record", "-qNa", "-e", "cpu-clock", "-G", space.cgroup.name, "-F", str(HZ),
             "--call-graph", "dwarf", "-o", "perf.data", "--", "sh", "-c", "echo; read line"],
            cwd=space.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert record.stdout
        record.stdout.readline()
        space.run(command)
        record.communicate(b"\n")

        first, again = query_ms(daemon), query_ms(daemon)
        lines = [query_ms(daemon, "--inline", "--lines") for _ in range(2)]
        status = daemon.status()
        perf_ms, perf_mib = perf_report(perf, space.folder)
        print(f"{name}: {status['sampling']['samples']} samples")
        print(f"  profd        {first:.0f} ms, repeated {again:.0f} ms;"
              f" with lines {lines[0]:.0f} ms, repeated {lines[1]:.0f} ms;"
              f" peak RSS {status['daemon']['peak_rss_bytes'] / 2**20:.1f} MiB")
        print(f"  its helpers  {status['symbols']['helper_cpu_ns'] / 1e6:.0f} ms of CPU in all;"
              f" names.db {status['symbols']['bytes'] / 2**20:.1f} MiB")
        print(f"  perf report  {perf_ms:.0f} ms; peak RSS {perf_mib:.1f} MiB")


if __name__ == "__main__":
    measure("clang", "clang++ -O2 -c source.cpp")
    if shutil.which("node"):
        measure("node", f"node -e '{SCRIPT}'")
    else:
        print("node: skipped, it is not installed")

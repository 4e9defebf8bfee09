"""Samples a second through the whole pipeline, with one worker and with two.

2,000 real samples of python3 are replayed 500 times by replay.c, after one round to warm up. The
peer is `perf script` on 2,000 samples of the same program.
"""

import json
import os
import subprocess
import time

from peers import BUILD, STEADY, Perf, prepare, table, workspace


def replay(workers: int) -> list[str]:
    with workspace() as space:
        prepare(space)
        program = space.spawn(STEADY.format(60))
        time.sleep(0.5)
        options = space.profd("--workers", workers, start=False).command[1:]
        result = json.loads(subprocess.check_output(
            [BUILD / "tests/bench/replay", *options],
            env={**os.environ, "REPLAY_PID": str(program.pid)}))
        stacks = result["stacks"]
        assert stacks["whole"] > 50 * stacks["truncated"]
        return [f"profd --workers {workers}", f"{result['rate']:,.0f}",
                f"{result['cpu_ns'] / 1000:.2f}", f"{stacks['frames'] / stacks['whole']:.0f}"]


def perf_script() -> list[str]:
    with workspace() as space:
        prepare(space)
        perf = Perf(space, "dwarf", 999)
        space.run(STEADY.format(2))
        perf.stop()
        perf.cpu_s = 0
        stacks = perf.stacks()
        frames = sum(stack.count(";") * n for stack, n in stacks.items())
        return ["perf script", f"{stacks.total() / perf.cpu_s:,.0f}",
                f"{perf.cpu_s / stacks.total() * 1e6:.0f}", f"{frames / stacks.total():.0f}"]


if __name__ == "__main__":
    table(["", "samples a second", "µs of CPU a sample", "frames a sample"],
          [replay(1), replay(2), perf_script()])

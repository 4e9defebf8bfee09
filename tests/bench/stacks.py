"""The share of stacks that reach their root, on Debian's own programs, beside perf.

Each program runs once under each profiler at 499 Hz. One rule judges them all, by the outermost
frames: a thread's or the loader's entry, or one frame (_start, often without a name) that called
__libc_start_main. A stack with no user frame counts unless profd marked it. Needs libc6-dbg.
"""

import re
import sys
from collections import Counter

from peers import WORKLOADS, Perf, prepare, system_profd, table, workspace

HZ = 499
PROFILERS = ["profd", "dwarf", "dwarf,65528", "fp"]
ROOT = re.compile(r"[^;]*;(_start|_dl_start_user|(__GI_)?_*clone3?|[^;]*_\[k\]"
                  r"|(?!\[truncated\])[^;]*;__libc_start_main[^;]*)(;|$)")


def profile(command: str, profiler: str) -> Counter[str]:
    with workspace() as space:
        prepare(space)
        if profiler == "profd":
            daemon = system_profd(space, hz=HZ)
            space.run(command)
            return daemon.stacks(suffixes=True)
        perf = Perf(space, profiler, HZ)
        space.run(command)
        perf.stop()
        return perf.stacks()


def reaches_root(stack: str, profiler: str) -> bool:
    # perf shows only the kernel's frames when it cannot make the first step in user space.
    kernel_only = stack.split(";")[1:2] and stack.split(";")[1].endswith("_[k]")
    if kernel_only and profiler != "profd":
        return bool(re.search(r";(do_exit|load_elf_binary)_\[k\]", stack))
    return bool(ROOT.match(stack))


def main() -> None:
    profilers = sys.argv[1:] or PROFILERS
    whole: Counter[str] = Counter()
    total: Counter[str] = Counter()
    rows = []
    unmarked = 0
    for name, command in WORKLOADS.items():
        rows.append([name])
        for profiler in profilers:
            stacks = profile(command, profiler)
            cut = Counter({s: n for s, n in stacks.items() if not reaches_root(s, profiler)})
            whole[profiler] += stacks.total() - cut.total()
            total[profiler] += stacks.total()
            rows[-1].append(f"{1 - cut.total() / stacks.total():.1%}")
            if profiler == "profd":
                unmarked += sum(n for s, n in cut.items() if ";[truncated]" not in s)
    rows.append(["all samples", *(f"{whole[p] / total[p]:.1%} of {total[p]}" for p in profilers)])
    table(["program", *(p if p == "profd" else f"perf {p}" for p in profilers)], rows)
    print(f"profd's stacks that neither reach a root nor are marked [truncated]: {unmarked}")


if __name__ == "__main__":
    main()

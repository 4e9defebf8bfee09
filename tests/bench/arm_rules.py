"""How often the rules inferred from ARM instructions agree with the compiler's own CFI.

    arm_rules.py [--step N] [--show VERDICT] [BINARY...]

objdump lists each binary's instructions and return addresses, check_arm_rules infers a rule for
each with all tables hidden, and the CFI is the reference. A binary needs its symbols, which tell
code from data. The default is Debian's armhf libc, from the root that `tests/run armhf` leaves.
gcc's CFI skips steps of long epilogues, so a few `wrong` at instructions are the reference's.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BUILD, ROOT  # noqa: E402

SYSROOT = ROOT / "build-guests/armhf/root"
LINE = re.compile(r"(?m)^ *([0-9a-f]+):\t([0-9a-f]+)( [0-9a-f]+)? *\t([a-z][\w.]*)")


def output(*command: object, text: str = "") -> str:
    return subprocess.run([str(word) for word in command], input=text, text=True, check=True,
                          stdout=subprocess.PIPE).stdout


def unstripped_libc(folder: Path) -> Path:
    libc = SYSROOT / "usr/lib/arm-linux-gnueabihf/libc.so.6"
    [build_id] = re.findall(r"Build ID: (\w+)", output("readelf", "-n", libc))
    debug_file = SYSROOT / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    output("eu-unstrip", libc, debug_file, "-o", folder / libc.name)
    return folder / libc.name


def list_places(binary: Path, step: int) -> str:
    triplet = "aarch64-linux-gnu" if binary.read_bytes()[4] == 2 else "arm-linux-gnueabihf"
    listing = output(shutil.which(f"{triplet}-objdump") or "objdump", "-d", binary)
    places = []
    for number, (address, first, second, name) in enumerate(LINE.findall(listing)):
        start = int(address, 16) | (len(first) == 4)
        if name in ("bl", "blx", "blr"):
            places.append(f"{start + len(first + second) // 2:x} call\n")
        is_padding = name.startswith(("nop", "udf")) or not int(first, 16)
        if number % step == 0 and not is_padding:
            places.append(f"{start:x} any\n")
    return "".join(places)


def judge(binary: Path, step: int = 1, *options: str) -> list[str]:
    """Lines of address, kind of place, verdict, the rule, and the reference."""
    return output(BUILD / "tests/unit/check_arm_rules", *options, binary,
                  text=list_places(binary, step)).splitlines()


def measure(binary: Path, step: int, show: str | None) -> None:
    lines = judge(binary, step)
    for kind, title in ("call", "return addresses"), ("any", "instructions"):
        verdicts = Counter(line.split()[2] for line in lines if line.split()[1] == kind)
        print(f"{binary.name}, {verdicts.total()} {title}:",
              ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    print(*(f"{line}\n" for line in lines if line.split()[2] == show), sep="", end="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="*", type=Path)
    parser.add_argument("--step", type=int, default=1, help="take every Nth instruction")
    parser.add_argument("--show", metavar="VERDICT", help="list the places with that verdict")
    options = parser.parse_args()
    if not options.binaries and not SYSROOT.exists():
        print("skipped: run `tests/run armhf` first, or name a binary")
        return
    with tempfile.TemporaryDirectory() as folder:
        for binary in options.binaries or [unstripped_libc(Path(folder))]:
            measure(binary, options.step, options.show)


if __name__ == "__main__":
    main()

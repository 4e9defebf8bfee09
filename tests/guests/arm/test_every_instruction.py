"""QEMU interrupts only at branches, so the rules of all other instructions are held against CFI."""

from pathlib import Path

import guest
import pytest
from bench.arm_rules import judge
from harness import cc

VARIANTS = {
    "aarch64": ["-O2", "-O0", "-Os -fomit-frame-pointer -mbranch-protection=standard"],
    "armv7l": ["-O2 -mthumb", "-O2 -marm", "-O0 -marm -fno-omit-frame-pointer",
               "-Os -mthumb -mtune=cortex-a15"],
}


@pytest.mark.parametrize("flags", VARIANTS[guest.MACHINE])
def test_rules_agree_with_cfi(space, monkeypatch, flags):
    space.shell(cc("shapes.c", f"-g -funwind-tables {flags}"))
    # Code that only a computed goto reaches may prove nothing, but must not get a wrong rule.
    symbol = space.shell("nm -S subject | grep -w interprets")
    start, size = (int(number, 16) for number in symbol.split()[:2])
    monkeypatch.chdir(space.folder)
    for options in [], ["--exidx"]:
        lines = judge(Path("subject"), 1, *options)
        described = [line for line in lines if line.split()[4] != "r0+0"]
        assert len(described) > 300
        assert not [line for line in described if line.split()[2] == "wrong"]
        proven = [line.split()[2] in ("right", "other_base") for line in described
                  if not 0 <= int(line.split()[0], 16) - start <= size]
        assert sum(proven) > 0.95 * len(proven)

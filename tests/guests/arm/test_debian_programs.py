"""Debian's own programs, without debug files. With -s, prints the figures of docs/arm.md."""

from pathlib import Path

import guest
import pytest
from harness import count

TEXT = "/usr/lib/python3.11/*.py"
PROGRAMS = {
    "bash": "bash -c 'while :; do x=$((x + 1)); y=${x//1/one}; [[ $y =~ e[0-9]+$ ]]; done'",
    "python3": "python3 -c 'import ast\nwhile 1: ast.dump(ast.parse(open(ast.__file__).read()))'",
    "gzip": "gzip -9 < <(while cat %s; do :; done) >/dev/null" % TEXT,
    "xz": "xz -1 < <(while cat %s; do :; done) >/dev/null" % TEXT,
    "sed": "sed -E 's/([a-z]+)_([a-z]+)/\\2/g' < <(while cat %s; do :; done) >/dev/null" % TEXT,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_most_stacks_are_whole(lab, name):
    guest.settle()
    lab.space.run(f"timeout 6 {PROGRAMS[name]} || [ $? = 124 ]", below=name)
    stacks = lab.daemon.stacks("--comm", name, "--cgroup", f"/{lab.space.cgroup.name}/{name}")
    truncated = count(stacks, r"\[truncated\]")
    whole = 1 - truncated / stacks.total()
    print(f"{name}: {whole:.1%} of {stacks.total()} stacks are whole")
    Path(f"/host/out/{name}.folded").write_text("".join(f"{s} {n}\n" for s, n in stacks.items()))
    assert stacks.total() > 100 and whole > 0.9


def test_the_daemon_fits_a_small_board(lab):
    status = Path(f"/proc/{lab.daemon.process.pid}/status").read_text()
    peak_kib = int(status.split("VmHWM:")[1].split()[0])
    print(f"at most {peak_kib / 1024:.0f} MiB were resident")
    assert peak_kib < 64 * 1024

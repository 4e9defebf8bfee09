"""Recordings and kernel names where the kernel's words, BPF compiler and layout are ARM's."""

import time
from pathlib import Path

import guest
import pytest
from harness import cc, count, having, parse_folded, wait_for

# Debian 12's 32-bit kernel gives its own frames only for samples that an interrupt took.
SLEEPS = "sys_clock_nanosleep" if guest.MACHINE == "aarch64" else "clock_nanosleep"


def record(space, daemon, *options):
    done = daemon.ctl("record", "--format", "folded", *options, cwd=space.folder, timeout=120)
    return parse_folded(done.stdout), done.stderr


def test_waits_and_events_of_a_command(space):
    space.shell(cc("waits.c", "-pthread -funwind-tables", "waits"))
    daemon = space.profd(hz=19)
    stacks, said = record(space, daemon, "--off-cpu", "--", "./waits", "known", "3")
    truth = sum(int(line.split()[1]) for line in said.splitlines() if line.startswith("in_"))
    assert count(stacks, r"^waits;.*\[sleeping\]$") > truth
    assert count(stacks, SLEEPS + r".*\[sleeping\]$") > 0.4 * truth
    for event in "context-switches", "sched:sched_switch":
        stacks, _ = record(space, daemon, "--event", event, "--", "sh", "-c", "sleep 0.2; " * 3)
        assert count(stacks, f"^sleep;.*{SLEEPS}") >= 3


def test_a_thread_that_never_wakes(space):
    sleeper = space.spawn("exec sleep 600")
    daemon = guest.profd(space, hz=19)
    wait_for(lambda: "nanosleep" in Path(f"/proc/{sleeper.pid}/wchan").read_text(), "it to sleep")
    before = time.monotonic()
    stacks, _ = record(space, daemon, "--off-cpu", "--duration", "3s")
    slept = count(stacks, rf"^sleep;.*{SLEEPS}.*\[sleeping\]$")
    assert 3 <= slept / 1e6 < time.monotonic() - before, having(stacks, "sleep;")
    assert count(stacks, r"^kthreadd;.*\[sleeping\]$")


def test_modules_that_replace_each_other_keep_their_own_names(space):
    daemon = space.profd(hz=49)
    for module in "md4", "rmd160", "md4":
        hash_for_a_while = (
            "import socket, time; door = socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET); "
            f"door.bind(('hash', '{module}')); hasher = door.accept()[0]\n"
            "end = time.process_time() + 4\n"
            "while time.process_time() < end: hasher.send(bytes(65536)); hasher.recv(64)")
        space.shell(f"modprobe -a algif_hash {module}")
        space.run(f'python3 -c "{hash_for_a_while}"', module)
        stacks = daemon.stacks("--cgroup", f"/{space.cgroup.name}/{module}")
        space.shell(f"modprobe -r {module}")
        assert count(stacks, f";{module}_") > 0.2 * stacks.total()
        assert not count(stacks, ";md4_" if module == "rmd160" else ";rmd160_")


@pytest.mark.skipif(guest.MACHINE != "aarch64", reason="only the arm64 guest has a PMU")
def test_cycles_are_weighted_by_their_period(space):
    space.shell(cc("chain.c"))
    daemon = space.profd(hz=19)
    assert "cycles" in daemon.status()["available"]["hardware"]
    stacks, _ = record(space, daemon, "--event", "cycles", "--frequency", "199", "--", "./subject")
    assert count(stacks, ";spin") > 0.5 * stacks.total() > 1e7

"""Each sample gets the address space that its process had at the time."""

import signal
from collections import Counter

import pytest
from harness import CHAIN, assert_share, cc, count, wait_for


def variant(name, flags=""):
    """Two of these have different functions at the same addresses."""
    return cc("chain.c", f"-g -no-pie -Dspin={name}_spin {flags}", name)


@pytest.mark.parametrize("start, pattern", [
    ("forks", ";main;forks;outer;inner;spin"),
    ("main_thread_exits", r"^subject;(?!\[truncated\]).*;worker;outer;inner;spin"),
])
def test_new_tasks(space, start, pattern):
    space.shell(cc("lifecycle.c", f"-DSTART={start}"))
    daemon = space.profd()
    space.run("exec ./subject")
    assert_share(daemon.stacks(), pattern)


@pytest.mark.parametrize("start", ["outer", "main_thread_exits"])
def test_already_running(space, start):
    space.shell(cc("lifecycle.c", f"-DSTART={start} -DCPU_MS=60000"))
    space.spawn("exec ./subject")
    wait_for(lambda: space.cpu_seconds() > 0.1, "the program to run")
    daemon = space.profd()
    wait_for(lambda: daemon.stacks().total() > 200, "samples")
    assert_share(daemon.stacks(), r"^subject;(?!\[truncated\]).*;outer;inner(;|$)", 0.98)


def test_short_forks_of_a_process_that_was_already_running(space):
    shell = space.spawn("read _; for i in {1..40}; do (for ((j = 0; j < 4000; j++)); do :; done); "
                        "done; echo; read _", stdin=-1, stdout=-1, bufsize=0)
    wait_for(lambda: (space.cgroup / "cgroup.procs").read_text(), "the shell")
    daemon = space.profd()
    shell.stdin.write(b"\n")
    shell.stdout.readline()
    assert_share(daemon.stacks(), r"^bash;(?!\[truncated\])", 0.9)


def test_exec(space):
    space.shell(cc("chain.c", "-no-pie") + "; "
                + cc("lifecycle.c", "-no-pie -DSTART=execs", "launcher"))
    daemon = space.profd()
    space.run("exec ./launcher")
    assert_share(daemon.stacks(), "^subject;.*" + CHAIN)


@pytest.mark.sanitizers
def test_processes_that_live_15_ms(space):
    space.shell(cc("chain.c", "-DCPU_MS=15"))
    daemon = space.profd()
    space.run("for i in {1..60}; do ./subject; done")
    stacks = daemon.stacks()
    assert_share(stacks, CHAIN, 0.75)
    assert count(stacks, r"\[truncated\]") < 0.06 * stacks.total()


@pytest.mark.sanitizers
def test_another_library_at_the_same_address(space):
    space.shell("; ".join([*(cc("library.c", f"-g -shared -fPIC -DNAME={name}", f"{name}.so")
                             for name in ("red", "blue")), cc("dlopen.c")]))
    daemon = space.profd()
    space.run("exec ./subject")
    stacks = daemon.stacks()
    assert_share(stacks, ";main;use_(red;entry;red|blue;entry;blue)(;|$)", 0.85)
    assert not count(stacks, "use_red;entry;blue|use_blue;entry;red")


def test_pid_reuse(space):
    space.shell("; ".join([variant("red", "-DCPU_MS=50"), variant("blue", "-DCPU_MS=50"),
                           cc("reuse.c")]))
    daemon = space.profd()
    stacks = daemon.stacks("--pid", space.run("exec ./subject").strip())
    for name in "red", "blue":
        assert count(stacks, f"^{name};_start;.*;{name}_spin") > 0.35 * stacks.total()
    assert not count(stacks, "^red;.*blue_spin|^blue;.*red_spin")


@pytest.mark.sanitizers
def test_recovery_after_lost_records(space):
    space.shell(cc("storm.c", "-no-pie") + "; " + variant("blue", "-DCPU_MS=60000"))
    daemon = space.profd()
    daemon.process.send_signal(signal.SIGSTOP)
    program = space.spawn("exec taskset -c 0 ./subject")
    wait_for(lambda: open(f"/proc/{program.pid}/comm").read() == "blue\n", "the exec")
    used = space.cpu_seconds()
    wait_for(lambda: space.cpu_seconds() > used + 0.1, "samples of the new program")
    daemon.process.send_signal(signal.SIGCONT)

    wait_for(lambda: count(daemon.stacks(), "^blue;_start;.*;main;outer;inner;blue_spin") > 100,
             "whole stacks")
    assert daemon.status()["processes"]["resyncs"] > 0
    named = Counter({s: n for s, n in daemon.stacks().items() if s.startswith("blue;_start")})
    assert_share(named, ";main;outer;inner(;|$)", 0.97)

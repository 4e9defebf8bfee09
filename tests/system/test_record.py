"""profctl record: waits, events and commands, each against what the program itself measured."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import PROFCTL, assert_share, cc, count, parse_folded, wait_for, workspace

SLEEPING = r"\[sleeping\]$"
RUNNABLE = r"\[waiting for CPU\]$"


@pytest.fixture(scope="module")
def shared():
    with workspace() as space:
        space.shell(cc("waits.c", "-pthread", "waits"))
        space.shell(cc("switches.c", output="switches"))
        space.shell(cc("chain.c", output="chain"))
        space.daemon = space.profd(hz=49)
        yield space


@pytest.fixture
def lab(shared):
    yield shared
    shared.end_workloads()


def record(lab, *options):
    """The stacks, and what was said on standard error."""
    done = lab.daemon.ctl("record", "--format", "folded", *options, cwd=lab.folder)
    return parse_folded(done.stdout), done.stderr


def measured(said):
    pairs = (line.split() for line in said.splitlines() if line.startswith("in_"))
    return {name: int(value) for name, value in pairs}


def recordings(lab):
    return lab.daemon.status()["available"]["recordings"]


def start_recording(lab, *options):
    before = recordings(lab)
    client = subprocess.Popen(
        [PROFCTL, "--socket", lab.daemon.socket, "record", "--format", "folded", *options],
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    lab.children.append(client)
    wait_for(lambda: recordings(lab) > before, "the recording to start")
    return client


def finish_recording(client):
    client.send_signal(signal.SIGINT)
    folded, said = client.communicate(timeout=60)
    assert client.returncode == 0, said
    return parse_folded(folded)


def assert_known_waits(stacks, truth):
    assert set(truth) == {"in_sleep", "in_lock", "in_pipe"}
    for name, microseconds in truth.items():
        assert count(stacks, f";main;known;{name};") == pytest.approx(microseconds, rel=0.1), name


@pytest.mark.sanitizers
def test_sleeps_lock_waits_and_pipe_reads_of_a_command(lab):
    stacks, said = record(lab, "--off-cpu", "--", "./waits", "known", "1")
    assert_known_waits(stacks, measured(said))
    assert_share(stacks, "^waits;", 1)
    assert count(stacks, ";in_sleep;.*;schedule;.*" + SLEEPING) > 0
    assert count(stacks, ";in_sleep;.*;schedule;.*" + RUNNABLE) > 0, "waking takes time too"
    assert not count(stacks, "bpf_|__traceiter")


def test_a_storm_of_switches_does_not_thin_a_quiet_thread(lab):
    client = start_recording(lab, "--off-cpu")
    lab.spawn("exec ./switches 60")
    truth = measured(lab.run("exec ./waits known 1"))
    assert_known_waits(finish_recording(client), truth)


def test_one_long_wait_among_many_short_ones_keeps_its_stack(lab):
    stacks, said = record(lab, "--off-cpu", "--", "./waits", "storm", "1.5")
    assert count(stacks, ";main;storm;in_sleep;") == pytest.approx(measured(said)["in_sleep"], 0.1)
    assert "thinned" in said


def test_waiting_for_a_cpu_is_told_from_sleeping(lab):
    stacks, said = record(lab, "--off-cpu", "--", "./waits", "crowd", "1")
    waited = count(stacks, ";main;crowd;in_spin;.*" + RUNNABLE)
    assert waited == pytest.approx(measured(said)["in_spin"], rel=0.15)
    assert count(stacks, ";in_spin;.*" + SLEEPING) < 0.02 * waited


def test_both_kinds_of_wait_show_in_a_storm(lab):
    """On one CPU, one of the two processes is always waiting for it."""
    stacks, said = record(lab, "--off-cpu", "--", "./switches", "1")
    assert 0.9 < stacks.total() / 1e6 / float(said.split()[2]) < 2.1
    assert count(stacks, RUNNABLE) > 0.1 * stacks.total()
    assert count(stacks, SLEEPING) > 0.02 * stacks.total()


@pytest.mark.sanitizers
@pytest.mark.parametrize("wakes", [False, True])
def test_waits_that_outlast_the_recording(lab, wakes):
    program = lab.spawn("exec ./waits stuck 0", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    program.stdout.readline()
    wait_for(lambda: ") S " in Path(f"/proc/{program.pid}/stat").read_text(), "it to block")
    before = time.monotonic()
    client = start_recording(lab, "--off-cpu")
    begun = time.monotonic()
    time.sleep(0.7)
    if wakes:
        program.stdin.close()
        time.sleep(0.4)
    least = time.monotonic() - begun
    stacks = finish_recording(client)
    slept = count(stacks, "^waits;_start;.*;main;stuck;in_pipe;.*pipe_read.*" + SLEEPING)
    assert 0.9 * least < slept / 1e6 < time.monotonic() - before


def test_switches_of_redis_reach_main(lab):
    lab.spawn("exec redis-server --port 0 --unixsocket redis.sock --save '' --hz 200 >/dev/null")
    wait_for((lab.folder / "redis.sock").exists, "redis to listen")
    stacks, _ = record(lab, "--event", "sched:sched_switch", "--duration", "1500ms")
    waiting = Counter({stack: n for stack, n in stacks.items() if "sys_epoll_" in stack})
    assert waiting.total() > 50
    assert_share(waiting, r"^redis-server;_start;.*;main;aeMain;.*epoll_wait;.*schedule", 0.99)


@pytest.mark.parametrize("event", ["sched:sched_switch", "context-switches"])
def test_thinning_keeps_the_total_and_each_share(lab, event):
    stacks, said = record(lab, "--event", event, "--", "./switches", "0.5")
    switches = int(said.split()[1])
    assert stacks.total() == pytest.approx(switches, rel=0.02)
    assert count(stacks, ";main;ping") == pytest.approx(switches / 2, rel=0.1)
    assert count(stacks, ";main;pong") == pytest.approx(switches / 2, rel=0.1)
    assert "thinned" in said


@pytest.mark.sanitizers
def test_page_faults_are_split_fairly(lab):
    stacks, said = record(lab, "--event", "page-faults", "--", "./waits", "faults", "1.5")
    faults = measured(said)["in_faults"]
    assert count(stacks, ";in_faults") == pytest.approx(faults, rel=0.03)
    assert count(stacks, ";many_faults;in_faults") == pytest.approx(0.75 * faults, rel=0.12)


def test_system_calls(lab):
    event = "syscalls:sys_enter_clock_nanosleep"
    stacks, _ = record(lab, "--event", event, "--", "sh", "-c", "sleep 0.01; " * 3)
    assert count(stacks, "^sleep;.*clock_nanosleep") == stacks.total() == 3


def test_wakeups_show_who_wakes(lab):
    stacks, _ = record(lab, "--event", "sched:sched_waking", "--", "./waits", "known", "0.3")
    assert count(stacks, ";main;known;.*pipe_write.*try_to_wake_up") > 0


@pytest.mark.sanitizers
def test_a_closer_look_at_a_command_and_its_children(lab):
    stacks, _ = record(lab, "--frequency", "2000", "--", "sh", "-c", "./chain; true")
    assert count(stacks, "^chain;") > 200
    assert_share(stacks, r"^chain;_start;.*;main;outer;inner;spin", 0.9)
    assert not lab.daemon.stacks("--comm", "chain"), "it ran outside what is always sampled"


def test_recordings_stay_in_the_store_apart_from_cpu_time(space):
    space.shell(cc("waits.c", "-pthread", "waits"))
    space.daemon = space.profd()
    space.spawn("exec ./waits known 60")
    waits, _ = record(space, "--off-cpu", "--duration", "500ms")
    record(space, "--event", "cs", "--duration", "300ms")
    space.daemon.restart()
    assert count(waits, SLEEPING) > 500000
    assert space.daemon.stacks("--event", "off-cpu") == waits
    assert count(space.daemon.stacks("--event", "context-switches"), ";in_sleep;") > 0
    assert space.daemon.stacks().total() < 100
    pprof = space.daemon.ctl("dump", "--event", "off-cpu", "--format", "pprof", text=False)
    assert b"nanoseconds" in gzip.decompress(pprof.stdout)
    for command in "top", "diff", "dump":
        assert "waits" in space.daemon.ctl(command, "--since", "5m", "--event", "off-cpu").stdout


def test_nothing_outside_the_daemons_cgroup_is_recorded(lab):
    outside = subprocess.Popen([lab.folder / "waits", "known", "60"])
    lab.children.append(outside)
    for options in ["--off-cpu"], ["--event", "sched:sched_switch"], ["--event", "cs"]:
        assert not record(lab, *options, "--duration", "200ms")[0]


def test_a_command_runs_as_the_caller(lab):
    shutil.copy(PROFCTL, lab.folder)
    done = subprocess.run(
        ["./profctl", "--socket", lab.daemon.socket, "record", "--", "sh", "-c", "id -g; exit 3"],
        cwd=lab.folder, group=54321, capture_output=True, text=True)
    assert done.stdout.split()[0] == "54321"
    assert done.returncode == 0 and "status 3" in done.stderr


def test_a_command_in_another_pid_namespace(lab):
    said = lab.shell(f"unshare --pid --fork {PROFCTL} --socket {lab.daemon.socket} record "
                     "--off-cpu --format folded -- ./waits known 0.2 2>/dev/null")
    assert count(parse_folded(said), ";main;known;in_sleep;") > 0


def test_few_run_at_once_and_each_ends_with_its_client(lab):
    descriptors = Path(f"/proc/{lab.daemon.process.pid}/fd")

    def kernel_objects():
        links = subprocess.run(["ls", "-l", descriptors], capture_output=True, text=True).stdout
        return links.count("bpf") + links.count("perf_event")

    before = kernel_objects()
    events = ["off-cpu", "cpu-clock", "page-faults", "sched:sched_wakeup"]
    clients = [start_recording(lab, "--event", event, "--duration", "1h") for event in events]
    refused = lab.daemon.ctl("record", check=False)
    assert refused.returncode == 1 and "limit" in refused.stderr
    for client in clients:
        client.kill()
    wait_for(lambda: not recordings(lab) and kernel_objects() == before, "the recordings to end")


@pytest.mark.sanitizers
def test_the_daemon_stops_during_a_recording(space):
    space.daemon = space.profd()
    client = start_recording(space, "--off-cpu", "--duration", "1h")
    space.daemon.stop()
    assert client.wait(20) == 1


def test_tracepoints_need_no_mounted_tracefs(space):
    space.daemon = space.profd(start=False)
    unmount = 'umount -q /sys/kernel/tracing; exec "$@"'
    space.daemon.command[:0] = ["unshare", "--mount", "sh", "-c", unmount, "sh"]
    space.daemon.start()
    assert record(space, "--event", "sched:sched_switch", "--", "sleep", "0.01")[0]
    assert not os.listdir(f"/proc/{space.daemon.process.pid}/root/sys/kernel/tracing")


@pytest.mark.parametrize("options, status, words", [
    (["--event", "sched_switch"], 1, "like it are sched:sched_switch"),
    (["--event", "sched:nothing_such"], 1, "like it are "),
    (["--event", "nothing-such"], 1, "These work here: cpu-clock"),
    (["--event", "sched:../sched/sched_switch"], 1, "unknown event"),
    (["--event", "ftrace:print"], 1, "unknown event"),
    (["--event", "x" * 5000], 1, "unknown event"),
    (["--event", "cs", "--call-graph", "lbr"], 1, "LBR"),
    (["--", "/nonexistent"], 1, "cannot run /nonexistent"),
    (["--event", "cs", "--off-cpu"], 2, "one --event"),
    (["--duration", "2h"], 2, "1h at most"),
    (["--frequency", "0"], 2, "--frequency"),
], ids=lambda value: str(value)[:40])
def test_errors_say_what_works(lab, options, status, words):
    done = lab.daemon.ctl("record", *options, check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_status_tells_what_can_be_recorded(lab):
    available = lab.daemon.status()["available"]
    assert available["off_cpu"] and available["tracepoints"]
    assert {"page-faults", "context-switches"} <= set(available["software"])
    for options, works, why in [(["--event", "cycles"], "cycles" in available["hardware"], "PMU"),
                                (["--call-graph", "lbr"], available["lbr"], "no LBR")]:
        done = lab.daemon.ctl("record", *options, "--format", "json", "--", "true", check=False)
        assert json.loads(done.stdout) if works else why in done.stderr

"""Names of kernel code, and of the code that runtimes generate."""

import glob
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import assert_share, cc, count, having, wait_for, workspace

PRIVATE = "unshare --pid --fork --mount sh -ec 'mount -t tmpfs none /tmp; %s'"


@pytest.fixture(scope="module")
def shared():
    with workspace() as space:
        space.shell(cc("jit.c", output="jit"))
        space.daemon = space.profd()
        yield space


@pytest.fixture
def sample(shared, request):
    """Runs a command, whose map is $MAP if it ends in exec, and gives its stacks."""
    below = re.sub(r"\W", "_", request.node.name)

    def run(command):
        try:
            shared.run(f"MAP=/tmp/perf-$$.map; echo $MAP > map-name; {command}", below)
            return shared.daemon.stacks("--cgroup", f"/{shared.cgroup.name}/{below}",
                                        suffixes=True)
        finally:
            Path((shared.folder / "map-name").read_text().strip()).unlink(missing_ok=True)

    return run


@pytest.mark.sanitizers
@pytest.mark.parametrize("command", ["exec ./jit map", PRIVATE % "./jit map",
                                     "exec setpriv --reuid 54321 ./jit map"],
                         ids=["plain", "namespaces", "user"])
def test_later_entries_supersede_earlier_ones(sample, command):
    stacks = sample(command)
    assert_share(stacks, r";(first|second)_\[j\]", 0.8)
    assert count(stacks, ";first_") > 0.2 * stacks.total()
    assert count(stacks, ";second_") > 0.35 * stacks.total()


@pytest.mark.sanitizers
@pytest.mark.parametrize("command", ["exec ./jit late", PRIVATE % "./jit late"],
                         ids=["plain", "namespaces"])
def test_a_map_written_at_exit_names_earlier_samples(sample, command):
    assert_share(sample(command), r";at_exit_\[j\]", 0.8)


@pytest.mark.parametrize("plant", [
    "echo '0 ffffffffffff planted' > $MAP; touch -d yesterday $MAP",
    "echo '0 ffffffffffff planted' > $MAP; chown 54321 $MAP",
    "echo '0 ffffffffffff planted' > other; ln -s $PWD/other $MAP",
    "mkfifo $MAP",
], ids=["stale", "owner", "symlink", "fifo"])
def test_a_map_that_the_process_did_not_write_is_not_read(sample, plant):
    stacks = sample(f"{plant}; exec ./jit none")
    assert not count(stacks, "planted")
    assert_share(stacks, r"\+0x[0-9a-f]+_\[j\]", 0.8)


@pytest.mark.slow
def test_a_hung_tmp_holds_up_neither_samples_nor_other_maps(sample, shared):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs FUSE")
    unanswered = "mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other x /tmp"
    shared.spawn(f"exec unshare --mount sh -ec 'exec 3<>/dev/fuse; {unanswered}; ./jit none; "
                 "touch ran; sleep 600'", "hung")
    try:
        wait_for((shared.folder / "ran").exists, "the program to run")
        hung = shared.daemon.stacks("--cgroup", f"/{shared.cgroup.name}/hung")
        assert count(hung, r"\[jit\]\+0x") > 100
        assert_share(sample("exec ./jit map"), r";(first|second)_\[j\]", 0.8)
        assert shared.daemon.status()["errands"]["stuck"]
    finally:
        shared.end_workloads()


@pytest.mark.slow
def test_a_map_does_not_keep_its_mount_busy(space):
    space.shell(cc("jit.c", "-static", "jit") + "; mkdir -p root/tmp; cp jit root")
    daemon = space.profd()
    space.shell("mount -t tmpfs none root/tmp")
    try:
        space.run("exec chroot root /jit map")
        assert count(daemon.stacks(), ";second")
        wait_for(lambda: not subprocess.run(["umount", space.folder / "root/tmp"]).returncode,
                 "the mount to be free", timeout=15)
    finally:
        subprocess.run(["umount", "--lazy", "--quiet", space.folder / "root/tmp"])


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_node(sample, flag):
    stacks = sample(f"exec node {flag} --interpreted-frames-native-stack --no-opt $SRC/chain.js")
    assert_share(stacks, r"node::Start.*outer[^;]*chain\.js[^;]*_\[j\];[^;]*spin", 0.6)


def test_the_jvm(sample, shared):
    if not shutil.which("javac"):
        pytest.skip("needs a JDK (default-jdk-headless)")
    shared.shell("javac -d . $SRC/Chain.java")
    stacks = sample("exec java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions "
                    "-XX:+DumpPerfMapAtExit -XX:CompileCommand=dontinline,Chain::spin Chain")
    assert count(stacks, r"Chain\.spin\(\)_\[j\]") > 0.5 * stacks.total()
    assert_share(having(stacks, "Chain.spin"), r";JavaMain;.*Chain\.spin", 0.9)


def python_with_trampolines():
    folders = os.get_exec_path() + glob.glob(os.path.expanduser("~/.pyenv/versions/*/bin"))
    for python in (path for folder in folders for path in glob.glob(f"{folder}/python3.1[2-9]")):
        if not subprocess.run([python, "-c", ""], capture_output=True).returncode:
            return python
    pytest.skip("needs Python 3.12 or later, which Debian 12 does not have")


def test_python(sample, shared):
    (shared.folder / "chain.py").write_text(
        "import time\n"
        "def spin():\n    for _ in range(100000): pass\n"
        "def outer():\n    while time.process_time() < 1: spin()\n"
        "outer()\n")
    stacks = sample(f"exec {python_with_trampolines()} -X perf chain.py")
    assert_share(stacks, r";py::spin:[^;]*chain\.py_\[j\]", 0.7)


@pytest.mark.sanitizers
def test_kernel_frames_are_named(sample):
    stacks = having(sample("exec dd if=/dev/urandom of=/dev/null bs=1M count=100"), "_[k]")
    assert_share(stacks, r";vfs_read_\[k\];", 0.8)
    assert not count(stacks, r"\[unknown\]_\[k\]")


def test_bpf_programs_that_come_and_go_are_named(sample, shared):
    if not Path("/proc/sys/net/core/bpf_jit_kallsyms").exists():
        pytest.skip("this kernel does not compile BPF programs")
    shared.shell(cc("bpf.c", output="one") + "; cp one two")
    stacks = sample("./one one; sleep 0.1; ./two two")
    for name in "one", "two":
        assert_share(having(stacks, f"{name};"), rf";bpf_prog_[0-9a-f]+_{name}_\[k\]", 0.8)

"""A board without systemd, where no cgroup controller has been enabled yet."""

import re
import subprocess
from pathlib import Path

import guest
import pytest
from harness import cgroup_root, wait_for


@pytest.fixture(scope="module", autouse=True)
def controller():
    if (cgroup_root() / "cgroup.subtree_control").read_text().strip():
        pytest.skip("an earlier test enabled a controller, which cannot be undone")


def test_samples_still_get_their_cgroup(space):
    daemon = guest.profd(space, hz=49)
    space.spawn("while :; do :; done", below="job")
    wait_for(lambda: daemon.stacks("--cgroup", f"/{space.cgroup.name}/job"), "its samples", 60)


def test_the_refusal_of_a_cgroup_names_the_remedy(space):
    done = subprocess.run(space.profd(start=False).command, capture_output=True, text=True)
    assert done.returncode == 1 and "+pids" in done.stderr


def test_kernel_workers_are_not_named_after_a_passing_job(space):
    assert any(re.match(r"kworker/\d+:\d+[-+]", path.read_text())
               for path in Path("/proc").glob("[0-9]*/comm"))
    daemon = guest.profd(space, hz=19)
    done = daemon.ctl("record", "--off-cpu", "--duration", "1s", "--format", "folded", timeout=120)
    assert re.search(r"(?m)^kworker/\d+:\d+;", done.stdout)
    assert not re.search(r"(?m)^kworker/\d+:\d+[-+]", done.stdout)

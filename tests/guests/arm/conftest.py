import itertools
import re
from collections import Counter

import guest
import pytest
from harness import cgroup_root, workspace


class Lab:
    """One daemon on the whole system, for programs that each get a folder and cgroup to run in."""

    def __init__(self, space):
        self.space = space
        self.daemon = guest.profd(space, hz=199)
        self.numbers = itertools.count()

    def profile(self, build, run="exec ./subject", *options):
        """The user frames of `subject`, without the loader's work, exec and exit."""
        self.name = f"case{next(self.numbers)}"
        self.space.shell(f"mkdir {self.name}; cd {self.name}; ln -s ../debug; {build}")
        guest.settle()
        self.space.run(f"cd {self.name}; {run}", below=self.name)
        stacks = Counter()
        for stack, samples in self.daemon.stacks(*self.selectors, *options, suffixes=True).items():
            if not re.search(r"(do_exit|execve\w*)_\[k\]|ld-linux", stack):
                stacks[re.sub(r"(;[^;]+_\[k\])+$", "", stack)] += samples
        return stacks

    @property
    def selectors(self):
        return "--comm", "subject", "--cgroup", f"/{self.space.cgroup.name}/{self.name}"


@pytest.fixture(scope="module", autouse=True)
def controller():
    """As systemd would. The kernel starts its perf_event controller only with another one."""
    (cgroup_root() / "cgroup.subtree_control").write_text("+pids")


@pytest.fixture(scope="module")
def lab():
    with workspace() as space:
        yield Lab(space)

"""For tests that run in a guest, where the whole machine is theirs."""

import platform

MACHINE = platform.machine()  # x86_64, aarch64 or armv7l


def profd(space, *options, **keywords):
    """Like space.profd(), but samples the whole system."""
    daemon = space.profd(*options, start=False, **keywords)
    index = daemon.command.index("--cgroup")
    del daemon.command[index:index + 2]
    return daemon.start()

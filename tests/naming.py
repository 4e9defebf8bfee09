"""What the tests of names share."""

import ctypes
import hashlib
import json
import os
import struct
from contextlib import contextmanager
from pathlib import Path

from harness import cc

UNNAMED = r"(;[^;]+\+0x[0-9a-f]+){4}(;|$)"
IN_ACCESS, IN_OPEN = 0x1, 0x20


def build(name, flags="-g", source="chain.c", compiler="gcc", cpu_ms=150):
    """Each name is a build of its own, with its own build ID."""
    build_id = hashlib.sha1(f"{name} {flags}".encode()).hexdigest()
    return cc(source, f"-DCPU_MS={cpu_ms} -Wl,--build-id=0x{build_id} {flags}", name, compiler)


def split(name, flags=""):
    return f"objcopy --only-keep-debug {flags} {name} {name}.debug; strip {name}"


def link(name):
    return f"objcopy --add-gnu-debuglink={name}.debug {name}"


def install(name, folder="debug", file=None):
    """Moves a debug file to its place by build ID."""
    file = file or f"{name}.debug"
    return (f"id=$(readelf -n {file} 2>/dev/null | awk '/Build ID/ {{print $3}}');"
            f" mkdir -p {folder}/.build-id/${{id:0:2}};"
            f" mv {file} {folder}/.build-id/${{id:0:2}}/${{id:2}}.debug")


def profile(daemon, *options):
    return json.loads(daemon.ctl("dump", "--since", "1h", "--format", "json", *options).stdout)


def binaries(daemon, *options):
    done = daemon.ctl("binaries", "--since", "1h", "--format", "json", *options)
    return {binary["name"]: binary for binary in json.loads(done.stdout)["binaries"]}


def children(pid):
    return [int(child) for task in Path(f"/proc/{pid}/task").iterdir()
            for child in read_or_empty(task / "children").split()]


def read_or_empty(path):
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


@contextmanager
def watch(*paths):
    """Gives a list that, afterwards, holds those of the files that were opened or read."""
    libc = ctypes.CDLL(None)
    fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    watched = {libc.inotify_add_watch(fd, bytes(path), IN_ACCESS | IN_OPEN): path for path in paths}
    assert -1 not in watched
    touched = []
    try:
        yield touched
        events = os.read(fd, 1 << 20)
        touched += {watched[number] for number, *_ in struct.iter_unpack("iIII", events)}
    except BlockingIOError:
        pass
    finally:
        os.close(fd)

"""Builds what a guest tests: programs for ARM, and the Debian package for systemd."""

import re
import shutil
from pathlib import Path

from root import make_root
from suites import ROOT, Suite, package_list, run, say

CROSS_FILE = """\
[binaries]
c = '{suite.triplet}-gcc'
ar = '{suite.triplet}-ar'
strip = '{suite.triplet}-strip'
pkgconfig = 'pkgconf'

[properties]
sys_root = '{suite.root}'
pkg_config_libdir = ['{suite.root}/usr/lib/{suite.triplet}/pkgconfig',
                     '{suite.root}/usr/share/pkgconfig']

[built-in options]
c_args = ['--sysroot={suite.root}']
c_link_args = ['--sysroot={suite.root}']

[host_machine]
system = 'linux'
cpu_family = '{suite.cpu_family}'
cpu = '{suite.cpu_family}'
endian = 'little'
"""


def prepare_arm(suite: Suite, payload: Path, rebuild: bool) -> None:
    make_root(suite, [name for name in package_list(ROOT / "packaging/build-packages")
                      if name.endswith("-dev")])
    build = suite.folder / "build"
    if not (build / "build.ninja").exists():
        cross_file = suite.folder / "cross.ini"
        cross_file.write_text(CROSS_FILE.format(suite=suite))
        run("meson", "setup", build, f"--cross-file={cross_file}", "-Dtests=enabled",
            "-Dman=disabled")
        rebuild = True
    if rebuild:
        say(f"building for {suite.architecture}")
        output = run("ninja", "-C", build)
        print(*(f"{line}\n" for line in output.splitlines() if "warning:" in line), sep="", end="")
    for pattern in "daemon/profd", "client/profctl", "tests/unit/*":
        for path in filter(Path.is_file, build.glob(pattern)):
            copy = payload / "build" / path.relative_to(build)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(path)


def make_next_version(package: Path, output: Path) -> None:
    """The same files as a later version, to upgrade to."""
    folder = output.with_suffix("")
    run("dpkg-deb", "-R", package, folder)
    control = folder / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+next", control.read_text()))
    run("dpkg-deb", "-Znone", "-b", folder, output)
    shutil.rmtree(folder)


def prepare_systemd(suite: Suite, payload: Path, rebuild: bool) -> None:
    folder = suite.folder / "deb"
    if rebuild or not any(folder.glob("profd_*.deb")):
        say("building the Debian package")
        shutil.rmtree(folder, ignore_errors=True)
        run(ROOT / "packaging/build-deb", folder)
        say("checking it with lintian")
        run("lintian", "--fail-on", "error,warning", *folder.glob("*.changes"))
    [package] = folder.glob("profd_*.deb")
    shutil.copy(package, payload / "profd.deb")
    make_next_version(package, payload / "profd-next.deb")
    depends = run("dpkg-deb", "-f", package, "Depends")
    make_root(suite, [choices.split()[0] for choices in depends.split(",")])

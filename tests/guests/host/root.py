"""Makes a guest's Debian root, with its disk image, kernel and initramfs, and caches them."""

import hashlib
import os
import shutil
from pathlib import Path

from suites import GUESTS, Suite, package_list, run, say

BOOT_MODULES = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4", "9pnet_virtio", "9p"]
KEPT_DRIVERS = {"acpi", "block", "char", "rtc", "virtio"}


def make_image(folder: Path, image: Path, size: str) -> None:
    image.unlink(missing_ok=True)
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", folder,
        image, size)


def bootstrap(suite: Suite, packages: list[str]) -> None:
    mirror = [os.environ["DEBIAN_MIRROR"]] if "DEBIAN_MIRROR" in os.environ else []
    merge_usr = ('for d in bin sbin lib; do mkdir -p "$1/usr/$d"; ln -s "usr/$d" "$1/$d"; done')
    options = (["--variant=apt"] if suite.kind == "systemd" else
               ["--variant=extract", f"--setup-hook={merge_usr}"])
    # INITRD keeps the kernel's package from making an initramfs that would not be used.
    run("env", "INITRD=No", "mmdebstrap", *options, f"--architectures={suite.architecture}",
        f"--include={','.join(packages)}", "bookworm", suite.root, *mirror)


def finish_unpacked(root: Path) -> None:
    """Does what matters of the package scripts, and makes the root usable as a sysroot."""
    for name in "passwd", "group":
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "usr/bin/awk").symlink_to("busybox")
    (root / "tmp").chmod(0o1777)
    for link in (root / "usr/lib").rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))
    # Bytecode is the same on every architecture, and slow to make under emulation.
    run("/usr/bin/python3", "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/",
        root / "usr/lib/python3.11", root / "usr/lib/python3/dist-packages")


def make_initramfs(suite: Suite, version: str) -> None:
    folder = suite.folder / "initramfs"
    for name in "bin", "dev", "modules", "root":
        (folder / name).mkdir(parents=True)
    shutil.copy(suite.root / "bin/busybox", folder / "bin")
    shutil.copy(GUESTS / "inside/initramfs-init", folder / "init")
    lines = run("modprobe", "-d", suite.root, "-S", version, "-C", "/dev/null", "--show-depends",
                "-a", *BOOT_MODULES).splitlines()
    paths = dict.fromkeys(line.split()[1] for line in lines if line.startswith("insmod"))
    # An accelerated checksum refuses to load on a CPU that lacks its instructions.
    for number, path in enumerate(path for path in paths if "/kernel/arch/" not in path):
        shutil.copy(path, folder / "modules" / f"{number:02}-{Path(path).name}")
    run("sh", "-c", "find . | cpio -o -H newc >../initrd", cwd=folder)
    shutil.rmtree(folder)


def make_root(suite: Suite, more_packages: list[str]) -> None:
    packages = sorted({suite.kernel_package, *more_packages,
                       *package_list(GUESTS / "packages/guest"),
                       *package_list(GUESTS / f"packages/guest-{suite.kind}")})
    recipe = Path(__file__).read_text() + (GUESTS / "inside/initramfs-init").read_text()
    key = hashlib.sha256(f"{packages}{recipe}".encode()).hexdigest()
    stamp = suite.folder / "root.key"
    if stamp.exists() and stamp.read_text() == key:
        return

    say(f"making a Debian {suite.architecture} root")
    stamp.unlink(missing_ok=True)
    run("rm", "-rf", "--one-file-system", suite.root, suite.folder / "initramfs")
    bootstrap(suite, packages)
    if suite.kind == "arm":
        finish_unpacked(suite.root)

    [modules] = (suite.root / "lib/modules").iterdir()
    unused = [path for path in (modules / "kernel/drivers").iterdir()
              if path.name not in KEPT_DRIVERS]
    run("rm", "-rf", *unused, modules / "kernel/sound", suite.root / "usr/share/locale",
        suite.root / f"usr/lib/linux-image-{modules.name}")
    run("depmod", "-b", suite.root, modules.name)
    shutil.move(suite.root / f"boot/vmlinuz-{modules.name}", suite.folder / "kernel")
    make_initramfs(suite, modules.name)
    make_image(suite.root, suite.folder / "root.img", "3G")
    stamp.write_text(key)

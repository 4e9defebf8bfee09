"""The guest as its administrator sees it: the installed package, and services to profile."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import parse_folded, wait_for

CONFIG = Path("/etc/profd.conf")
DROP_IN = Path("/run/systemd/system/profd.service.d/test.conf")
STATE = Path("/var/lib/profd")
SOCKET = Path("/run/profd/profd.sock")
APP = Path("/home/app/chain")
IN_KERNEL = "dd if=/dev/zero of=/dev/null bs=1M"
WHOLE_CHAIN = r"^chain;_start;.*;main;outer;inner(;|$)"


def attempt(command):
    return subprocess.run(["bash", "-ec", command], stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", timeout=120)


def sh(command):
    done = attempt(command)
    assert done.returncode == 0, f"{command}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def unit_property(name, unit="profd.service"):
    return sh(f"systemctl show --value -p {name} {unit}").strip()


def service_pids():
    return Path("/sys/fs/cgroup/system.slice/profd.service/cgroup.procs").read_text().split()


def journal():
    """What the daemon's latest run has logged."""
    return sh("journalctl --sync; journalctl -o cat "
              f"_SYSTEMD_INVOCATION_ID={unit_property('InvocationID')}")


def status():
    return json.loads(sh("profctl status --json"))


def stacks(selectors, suffixes=False):
    return parse_folded(sh(f"profctl dump --format folded {selectors}"), suffixes)


def profiled_seconds(selectors):
    return json.loads(sh(f"profctl dump --format json {selectors}"))["total"]["weight"] / 1e9


def restart():
    sh("systemctl reset-failed; systemctl restart profd")


def override(settings):
    DROP_IN.parent.mkdir(exist_ok=True)
    DROP_IN.write_text(f"[Service]\n{settings}\n")
    sh("systemctl daemon-reload")


@contextmanager
def sysctl(name, value):
    path = Path("/proc/sys", *name.split("."))
    before = path.read_text()
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)


class Service:
    """A service of user `app`, with a /tmp of its own. Its default program never ends."""

    started = 0

    def __init__(self, command=APP, options=""):
        Service.started += 1
        self.unit = f"app{Service.started}.service"
        self.selector = f"--since 1d --unit {self.unit}"
        self.cgroup = Path("/sys/fs/cgroup/system.slice", self.unit)
        sh(f"systemd-run --unit {self.unit} --uid app -p PrivateTmp=yes {options} {command}")

    def cpu_seconds(self):
        return int((self.cgroup / "cpu.stat").read_text().split()[1]) / 1e6

    def run_for(self, seconds):
        until = self.cpu_seconds() + seconds
        wait_for(lambda: self.cpu_seconds() >= until, f"{self.unit} to use its CPU time", 90)

    def stop(self):
        """Returns the CPU seconds that it has used."""
        (self.cgroup / "cgroup.freeze").write_text("1")
        used = self.cpu_seconds()
        (self.cgroup / "cgroup.kill").write_text("1")
        wait_for(lambda: not self.cgroup.exists(), f"{self.unit} to end")
        return used


def burn(seconds=2, command=APP, options=""):
    """A service that has come and gone, with the CPU time that it `used`."""
    service = Service(command, options)
    service.run_for(seconds)
    service.used = service.stop()
    return service


def assert_weighed(service, tolerance=0.15):
    seen = profiled_seconds(service.selector)
    assert abs(seen / service.used - 1) < tolerance, f"{seen:.2f} s of {service.used:.2f} s"

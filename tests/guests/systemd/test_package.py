"""The package's life on a host, with its default settings."""

import re
import stat
from pathlib import Path

import pytest
from harness import assert_share, count
from machine import (CONFIG, SOCKET, STATE, WHOLE_CHAIN, attempt, burn, journal, sh, stacks, status,
                     unit_property)


@pytest.fixture
def fresh(leftovers):
    sh("dpkg --purge profd; systemctl reset-failed; dpkg -i /src/profd.deb")


def test_installing_starts_whole_system_sampling(fresh):
    assert sh("systemctl is-active profd profd.socket").split() == ["active"] * 2
    assert sh("systemctl is-enabled profd profd.socket").split() == ["enabled"] * 2
    assert attempt("systemctl is-enabled profd-push").stdout == "disabled\n"
    assert unit_property("ActiveState", "profd-push") == "inactive"
    assert (STATE.owner(), stat.S_IMODE(STATE.stat().st_mode)) == ("profd", 0o700)
    assert (SOCKET.group(), stat.S_IMODE(SOCKET.stat().st_mode)) == ("profd", 0o660)
    assert "valid" in sh("profd --check-config")
    assert sh("systemd-analyze verify --man=no profd.service profd.socket 2>&1") == ""
    for name in ("man/man8/profd.8.gz", "man/man5/profd.conf.5.gz", "man/man1/profctl.1.gz",
                 "bash-completion/completions/profctl", "zsh/vendor-completions/_profctl"):
        assert Path("/usr/share", name).is_file()

    sampling = status()["sampling"]
    assert (sampling["cgroup"], sampling["frequency_hz"]) == (None, 49)
    assert_share(stacks(burn(4).selector + " --comm chain"), WHOLE_CHAIN, 0.9)
    assert not re.search("warning|cannot", journal())


def test_upgrade_removal_and_purge(fresh):
    CONFIG.write_text(settings := CONFIG.read_text() + "frequency = 77\n")
    old = burn()
    before = stacks(old.selector)
    assert count(before, WHOLE_CHAIN)
    pid = unit_property("MainPID")

    sh("dpkg -i /src/profd-next.deb")
    assert unit_property("MainPID") not in (pid, "0")
    assert unit_property("ActiveState", "profd-push") == "inactive"
    assert CONFIG.read_text() == settings
    assert status()["sampling"]["frequency_hz"] == 77
    assert stacks(old.selector) == before
    assert count(stacks(burn().selector), WHOLE_CHAIN)

    sh("dpkg --remove profd")
    assert attempt("pgrep -u profd").stdout == ""
    assert not SOCKET.exists() and not Path("/usr/sbin/profd").exists()
    sh("dpkg -i /src/profd.deb")
    assert unit_property("ActiveState") == "active"
    assert stacks(old.selector) == before

    sh("dpkg --purge profd")
    assert not STATE.exists()
    assert sh("find /etc -name '*profd*'") == ""

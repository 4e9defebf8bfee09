"""The ways to a name that do not depend on the architecture, and ARM's own symbols."""

import json

import pytest
from harness import CHAIN, assert_share, cc, count
from naming import UNNAMED, install, link, split


def debug(spin="spin", flags=""):
    """A build is known by its ID for good, so each case has one of its own."""
    return cc("chain.c", f"-g -Wl,--build-id=uuid -Dspin={spin} {flags}")


# For a file that can be reached only while its program runs.
LASTING = debug(flags="-DCPU_MS=4000")
STRIPPED = f"{debug()}; {split('subject')}"
LINKED = f"{STRIPPED}; {link('subject')}"
CASES = {
    "build-id": (f"{STRIPPED}; {install('subject')}", CHAIN),
    "debuglink-beside": (LINKED, CHAIN),
    "debuglink-dot-debug": (f"{LINKED}; mkdir .debug; mv subject.debug .debug", CHAIN),
    "debuglink-global": (f"{LINKED}; mkdir -p debug$PWD; mv subject.debug debug$PWD", CHAIN),
    "another-build": (f"{LINKED}; mv subject kept; {debug('stale')}; mv subject subject.debug;"
                      " mv kept subject", UNNAMED),
    "stripped": (debug(flags="-s -rdynamic"), r";main(;subject\+0x[0-9a-f]+){3}(;|$)"),
    "minidebuginfo": (f"{STRIPPED}; strip -g subject.debug; xz -1 subject.debug;"
                      " objcopy --add-section .gnu_debugdata=subject.debug.xz subject", CHAIN),
    "no-build-id": (cc("chain.c", "-Wl,--build-id=none"), CHAIN),
    "deleted": (LASTING, CHAIN, "./subject; sleep 1; rm subject"),
    "replaced": (f"{debug('stale')}; mv subject next; {LASTING}", CHAIN,
                 "./subject go & sleep 1; mv next subject; touch go; wait"),
    "exec": (cc("chain.c", "-no-pie") + "; "
             + cc("lifecycle.c", "-no-pie -DSTART=execs", "launcher"), CHAIN, "exec ./launcher"),
    "mount-namespace": (f"mkdir root; {debug('stale')}; mv subject root; {LASTING}", CHAIN,
                        "exec unshare -m sh -c 'mount -t tmpfs none root; mv subject root;"
                        " exec root/subject'"),
    "inline": (cc("inline.c", "-g"), r";main;host;folded_in_\[i\](;|$)", "exec ./subject",
               "--inline"),
}


@pytest.mark.parametrize("name", CASES)
def test_named(lab, name):
    build, pattern, *rest = CASES[name]
    stacks = lab.profile(build, *rest)
    assert not count(stacks, "stale")
    assert_share(stacks, pattern, 0.85)


def test_a_debug_file_that_comes_later(lab):
    assert_share(lab.profile(STRIPPED), UNNAMED, 0.85)
    lab.space.shell(f"cd {lab.name}; {install('subject')}")
    assert count(lab.daemon.stacks(*lab.selectors), CHAIN)


def test_a_program_in_memory(lab):
    lab.profile(cc("chain.c", "-DCPU_MS=4000 -Wl,--build-id=uuid", "payload") + "; "
                + cc("lifecycle.c", "-DSTART=execs_from_memory"))
    assert_share(lab.daemon.stacks(*lab.selectors[2:]), CHAIN, 0.6)


def test_stubs_have_names_and_mapping_symbols_do_not_show(lab):
    stacks = lab.profile(cc("library.c", "-shared -fPIC -DNAME=red", "red.so") + "; "
                         + cc("plt.c", "-DCPU_MS=1500 ./red.so"))
    assert count(stacks, ";call_library;empty@plt$")
    assert count(stacks, ";call_library;empty$")
    everything = json.loads(lab.daemon.ctl("dump", "--since", "1h", "--format", "json").stdout)
    assert not [frame for frame in everything["frames"] if frame["name"].startswith("$")]

import guest
from harness import assert_share, cc, count


def test_the_whole_system_is_sampled(space):
    space.shell(cc("chain.c", "-DCPU_MS=2000"))
    daemon = guest.profd(space, hz=99)
    space.shell("./subject; timeout 2 dd if=/dev/zero of=/dev/null bs=1M || true")

    assert daemon.status()["sampling"]["cgroup"] is None
    assert_share(daemon.stacks("--comm", "subject"), r";spin(;|$)", 0.8)
    in_kernel = daemon.stacks("--comm", "dd", suffixes=True)
    assert count(in_kernel, r";read_zero_\[k\]") > 20
    assert not count(in_kernel, r"\[unknown\]_\[k\].*;read_zero")

import os
import pty
import re
import select
import subprocess

from harness import CHAIN, PROFCTL, ROOT, assert_share, cc, parse_folded, wait_for


def quickstart(space, *options):
    return [ROOT / "packaging/quickstart", "--cgroup", space.cgroup,
            f"--socket={space.folder}/my socket", "--state-dir", space.folder / "state", *options]


def answers(space):
    return not subprocess.run([PROFCTL, "--socket", space.folder / "my socket", "status"],
                              capture_output=True).returncode


def start_subject(space):
    space.shell(cc("chain.c", "-DCPU_MS=60000"))
    space.spawn("exec ./subject")


def test_off_a_terminal_it_prints_a_snapshot_and_ends(space):
    start_subject(space)
    done = subprocess.run(quickstart(space), stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "subject" in done.stdout and "spin" in done.stdout and "\x1b" not in done.stdout
    assert not answers(space) and not (space.folder / "my socket").exists()


def test_on_a_terminal_its_hint_works_and_quitting_ends_the_daemon(space):
    start_subject(space)
    terminal, slave = pty.openpty()
    child = subprocess.Popen(quickstart(space, "--frequency", "499"), stdin=slave, stdout=slave,
                             stderr=slave, env={**os.environ, "TERM": "xterm"})
    space.children.append(child)
    shown = bytearray()

    def screen():
        while select.select([terminal], [], [], 0)[0]:
            shown.extend(os.read(terminal, 65536))
        return shown.decode(errors="replace")

    hint = wait_for(lambda: re.search(r"sudo (.* dump --since 5m)", screen()), "the hint", 120)
    os.write(terminal, b"\n")
    wait_for(lambda: "spin" in screen(), "top to show the program")
    assert_share(parse_folded(space.shell(f"{hint[1]} --format folded")), CHAIN, 0.8)
    os.write(terminal, b"q")
    wait_for(lambda: screen() and child.poll() is not None, "quickstart to end")
    assert child.returncode == 0 and not answers(space)
    os.close(terminal)
    os.close(slave)


def test_killing_it_ends_the_daemon(space):
    child = subprocess.Popen(quickstart(space), stdin=subprocess.DEVNULL,
                             env={**os.environ, "TMPDIR": str(space.folder)})
    space.children.append(child)
    wait_for(lambda: answers(space), "the daemon", 120)
    child.kill()
    wait_for(lambda: not (space.folder / "my socket").exists(), "the daemon to end")


def test_a_bad_option_is_explained(space):
    done = subprocess.run(quickstart(space, "--frequency", "fast"), capture_output=True, text=True,
                          timeout=120)
    assert done.returncode == 2 and "--frequency is 'fast'" in done.stderr

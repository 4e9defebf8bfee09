"""Debug files from a debuginfod server on loopback."""

import ctypes
import fcntl
import socket
import struct
import subprocess
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import CHAIN, assert_share, count, wait_for
from naming import UNNAMED, binaries, build, split

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A network namespace for the test, since debuginfod listens on every interface."""
    libc = ctypes.CDLL(None)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        yield
        assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


@contextmanager
def debuginfod(folder, port, files):
    def has_scanned():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return f'scanned_files_total{{source="file"}} {files}' in page.read().decode()

    server = subprocess.Popen(["debuginfod", "-d", ":memory:", "-p", str(port), "-F", folder],
                              stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(has_scanned, "debuginfod")
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def fake_server(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            with suppress(OSError):
                answer(self)

        def log_message(self, *arguments):
            pass

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.mark.sanitizers
def test_names_and_inlined_functions_from_a_server_that_starts_late(space):
    space.shell(f"""{build("subject", source="inline.c")}; {build("twin", source="inline.c")}
        mkdir served; dwz -m served/shared -M /nowhere subject twin
        {split("subject")}; mv subject.debug served""")
    port = 8002
    daemon = space.profd("--debuginfod", f"file://{space.folder}/none http://127.0.0.1:{port}/")
    space.run("./subject")
    assert not count(daemon.stacks(), ";host")
    wait_for(lambda: f"127.0.0.1:{port}" in (daemon.status()["symbols"]["problem"] or ""),
             "a word of the dead server")
    with debuginfod(space.folder / "served", port, files=2):
        wait_for(lambda: count(daemon.stacks("--inline"), ";main;host;folded_in"), "names")
    assert "debuginfod" in binaries(daemon)["subject"]["names_source"]
    daemon.restart()
    assert_share(daemon.stacks("--comm", "subject", "--inline"), ";main;host;folded_in", 0.8)


@pytest.mark.sanitizers
def test_server_that_never_answers_stalls_nothing(space):
    released = threading.Event()
    space.shell(f"{build('bare')}; strip bare; {build('whole')}")
    with fake_server(lambda handler: released.wait()) as (url, requests):
        try:
            daemon = space.profd("--debuginfod", url)
            space.run("./bare; ./whole")
            assert_share(daemon.stacks("--comm", "bare", "--inline"), UNNAMED, 0.8)
            assert_share(daemon.stacks("--comm", "whole", "--inline"), CHAIN, 0.8)
            wait_for(lambda: requests, "a request")
            assert daemon.status()["symbols"]["downloads_failed"] == 0
            daemon.stop()
        finally:
            released.set()


@pytest.mark.parametrize("endless", [False, True])
def test_another_build_and_an_endless_answer_are_refused(space, endless):
    def answer(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write((space.folder / "other").read_bytes())
        while endless:
            handler.wfile.write(bytes(65536))

    space.shell(f"{build('subject')}; strip subject; {build('other', '-g -Dspin=stale')}")
    with fake_server(answer) as (url, _):
        url = url.replace("//", "//user:secret@")
        daemon = space.profd("--debuginfod", url, "--max-size", "8M")
        space.run("./subject")
        problem = wait_for(lambda: daemon.status()["symbols"]["problem"], "the refusal")
        assert ("max-size" if endless else "another file") in problem
        assert_share(daemon.stacks("--comm", "subject"), UNNAMED, 0.8)
        daemon.stop()
    assert "secret" not in problem + daemon.log.read_text()
    assert not list(daemon.state.glob("download*"))


def test_off_unless_configured(space, monkeypatch):
    space.shell(f"{build('subject')}; strip subject")
    with fake_server(lambda handler: handler.send_error(404)) as (url, requests):
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        daemon = space.profd()
        space.run("./subject")
        assert_share(daemon.stacks("--comm", "subject", "--inline"), UNNAMED, 0.8)
        daemon.stop()
    assert not requests

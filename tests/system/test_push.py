"""profctl push against a receiver that fails on demand. tests/fleet has the real receiver."""

import base64
import json
import os
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager

import pytest
from harness import CHAIN, PROFCTL, assert_share, cc, wait_for
from receivers import Answer, Receiver
from varlink import FakeDaemon, weights

TARGETS = ["pyroscope", "parca", "otlp"]
ENVIRONMENT = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}


class Rig:
    """A daemon with a made-up history, a receiver, and a push between them."""

    def __init__(self, folder, daemon, receiver):
        self.folder, self.daemon, self.receiver = folder, daemon, receiver
        self.socket = daemon.socket_path
        self.cursor = folder / "cursor"
        self.log = folder / "log"
        self.start_s = int(time.time()) // 60 * 60 - 120

    def add_windows(self, count):
        for i in range(count):
            self.daemon.add(self.start_s + 5 * i, f"app;main;step{i}", i + 1)

    def command(self, *options, to="otlp"):
        return [PROFCTL, "--socket", self.socket, "push", "--to", to, "--url", self.receiver.url,
                "--cursor", self.cursor, *map(str, options)]

    def once(self, *options, status=0, to="otlp", **environment):
        done = subprocess.run(self.command("--once", *options, to=to), capture_output=True,
                              text=True, timeout=60, env={**ENVIRONMENT, **environment})
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr

    @contextmanager
    def following(self, *options, to="otlp"):
        with self.log.open("a") as log:
            process = subprocess.Popen(self.command(*options, to=to), stderr=log, env=ENVIRONMENT)
        try:
            yield process
            if process.returncode is None:
                process.terminate()
                assert process.wait(20) == 0, self.log.read_text()
        finally:
            process.kill()
            process.wait()

    def push(self, *options, to="otlp"):
        """Quicker than --once, which waits for the current second to end."""
        with self.following(*options, to=to):
            self.wait_for_cursor()
        return self.log.read_text()

    def wait_for_cursor(self):
        last_s = max(sample[0] for sample in self.daemon.samples)
        wait_for(lambda: self.cursor.exists() and self.noted()["done_s"] > last_s, "the cursor", 60)

    def noted(self):
        return json.loads(self.cursor.read_text())

    def assert_all_arrived(self):
        assert self.receiver.stacks() == self.daemon.stacks()


@pytest.fixture
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("push")
    with FakeDaemon(folder / "fake") as daemon, Receiver() as receiver:
        yield Rig(folder, daemon, receiver)


@pytest.mark.sanitizers
def test_each_target_gets_what_a_real_daemon_sampled_once(space, rig):
    space.shell(cc("chain.c"))
    daemon = space.profd()
    rig.socket = daemon.socket
    space.run("./subject", below="shop.service")
    space.end_workloads()
    for to in TARGETS:
        rig.cursor = rig.folder / to
        rig.receiver.kept.clear()
        rig.once(to=to)
        assert rig.receiver.stacks() == weights(daemon.socket)
    assert_share(rig.receiver.stacks(), CHAIN, 0.8)
    assert "shop" in {series.labels["service.name"] for series in rig.receiver.series()}
    assert "sent 0 samples" in rig.once()


@pytest.mark.parametrize("to, host, service, container, pod", [
    ("pyroscope", "hostname", "service_name", "container_id", "pod_uid"),
    ("parca", "node", "service_name", "container_id", "pod_uid"),
    ("otlp", "host.name", "service.name", "container.id", "k8s.pod.uid"),
])
def test_labels_follow_the_conventions(rig, to, host, service, container, pod):
    for stack, unit in [("pg;a", "postgresql@15-main.service"), ("kworker/3:1;b", ""),
                        ("python3;c", "session-81.scope"), ("job-1234;d", "run-r81ab.service"),
                        ("vim;e", "user@1000.service"), ('"\n{é};f', "")]:
        rig.daemon.add(rig.start_s, stack, unit=unit)
    rig.daemon.add(rig.start_s, "java;g", unit="containerd.service", container="c0ffee", pod="p-1")
    rig.push("--label", "env=a=b", to=to)
    common = {host: socket.gethostname(), "env": "a=b"}
    if to != "otlp":
        common["__name__"] = "process_cpu"
    assert {next(iter(series.stacks))[-1]: series.labels for series in rig.receiver.series()} == {
        **{leaf: {**common, service: name} for leaf, name in zip(
            "abcdef", ["postgresql", "kworker", "python3", "job", "vim", '"\n{é}'])},
        "g": {**common, service: "java", container: "c0ffee", pod: "p-1"},
    }
    assert {(series.time_ns, series.duration_ns) for series in rig.receiver.series()} == {
        (rig.start_s * 10**9, 5 * 10**9)}


def test_labels_can_be_dropped_and_program_names_are_bounded(rig):
    for i in range(400):
        rig.daemon.add(rig.start_s, f"tmp{i}x;main")
    rig.push("--label", "host.name=")
    rig.assert_all_arrived()
    assert {tuple(series.labels) for series in rig.receiver.series()} == {("service.name",)}
    assert len({series.labels["service.name"] for series in rig.receiver.series()}) == 257


@pytest.mark.sanitizers
@pytest.mark.parametrize("to", ["pyroscope", "otlp"])
def test_a_large_window_is_split_and_a_kill_repeats_only_one_request(rig, to):
    for i in range(18000):
        rig.daemon.add(rig.start_s, f"app;f{i % 150};{'g' * 40}{i // 2}")
    rig.receiver.script = [Answer(), Answer(hang="before")]
    with rig.following(to=to) as process:
        wait_for(lambda: len(rig.receiver.requests) == 2, "the second request")
        process.kill()
        process.wait()
    rig.daemon.samples.reverse()
    rig.push(to=to)
    rig.assert_all_arrived()
    assert len(rig.receiver.requests) == len(rig.receiver.kept) + 1
    assert len({series.time_ns for series in rig.receiver.series()}) == len(rig.receiver.kept)


def test_requests_shrink_until_the_receiver_takes_them(rig):
    for i in range(500):
        rig.daemon.add(rig.start_s, f"app;main;f{i}")
    rig.receiver.answer = lambda request: Answer(413 if len(request.body) > 2000 else 200)
    rig.push()
    rig.assert_all_arrived()


def test_a_receiver_that_takes_no_size_does_not_get_a_request_for_each_stack(rig):
    for i in range(2000):
        rig.daemon.add(rig.start_s, f"app;main;f{i}")
    rig.receiver.answer = lambda request: Answer(413)
    rig.push()
    assert rig.noted()["rejected_samples"] == 2000
    assert len(rig.receiver.requests) < 200


@pytest.mark.sanitizers
def test_faults_lose_and_repeat_nothing(rig):
    rig.add_windows(5)
    rig.receiver.script = [
        Answer(503, b"x" * 5000000), Answer(), Answer(hang="before"),
        Answer(body=b"\xff" * 5000000), Answer(hang="after"), Answer(502, b"\x1b[2J"),
    ]
    log = rig.push("--timeout", "1s")
    rig.assert_all_arrived()
    assert "HTTP 503" in log and "timed out" in log and "sending again" in log
    assert "\x1b" not in log and len(log) < 3000
    assert rig.noted()["sent_samples"] == 15


def test_retry_after_is_kept(rig):
    rig.add_windows(1)
    times = []

    def answer(request):
        times.append(time.monotonic())
        return Answer(429, headers={"Retry-After": "2"}) if len(times) == 1 else Answer()

    rig.receiver.answer = answer
    rig.push()
    assert times[1] - times[0] >= 2
    rig.assert_all_arrived()


@pytest.mark.parametrize("answer, words", [
    (Answer(401), "credentials were refused"), (Answer(403), "credentials were refused"),
    (Answer(404), "check --url"), (Answer(415), "check --url"), (Answer(500), "HTTP 500"),
    (Answer(302, headers={"Location": "/login"}), "redirects are not followed"),
    (Answer(200, b"<html>", {"Content-Type": "text/html"}), "web page"),
])
def test_what_an_operator_can_mend_holds_the_cursor(rig, answer, words):
    rig.add_windows(2)
    rig.receiver.script = [answer]
    assert words in rig.once(status=1)
    assert len(rig.receiver.requests) == 1
    rig.push()
    rig.assert_all_arrived()


@pytest.mark.parametrize("to, answer", [
    ("pyroscope", Answer(400, b'{"code": "invalid_argument", "message": "no good"}')),
    ("otlp", Answer(400, b"\x08\x03\x12\x07no good")),
    ("otlp", Answer(200, b"\x0a\x0b\x08\x01\x12\x07no good")),
])
def test_a_rejected_request_is_skipped_reported_and_counted(rig, to, answer):
    rig.add_windows(3)
    rig.receiver.script = [Answer(), answer]
    assert ": no good\n" in rig.once(status=1, to=to)
    assert len(rig.receiver.requests) == 3
    assert [rig.noted()[key] for key in ["sent_samples", "rejected_samples"]] == [4, 2]


def test_it_follows_through_an_outage_of_the_daemon(rig):
    rig.add_windows(1)
    rig.socket = rig.folder / "later"
    with rig.following("--interval", "1s"):
        wait_for(lambda: "not running" in rig.log.read_text(), "the complaint")
        assert "another profctl push" in rig.once(status=1)
        rig.daemon.add(int(time.time()) + 1, "app;new")
        rig.socket.symlink_to(rig.daemon.socket_path)
        rig.wait_for_cursor()
    rig.assert_all_arrived()


def test_a_new_cursor_starts_five_minutes_back_and_pyroscope_gets_an_hour(rig):
    for age_s in 5000, 3000, 280:
        rig.daemon.add(int(time.time()) - age_s, f"app;{age_s}")
    rig.push()
    assert set(rig.receiver.stacks()) == {"app;280"}
    rig.cursor.unlink()
    assert "older than --max-age" in rig.push("--since", "2h", to="pyroscope")
    assert set(rig.receiver.stacks()) == {"app;280", "app;3000"}
    assert 3700 < rig.noted()["expired_s"] < 3800


def test_merged_history_is_sent_once_and_a_gap_is_reported(rig):
    rig.daemon.bucket_s = 60
    for name, time_s in ("straddled", -60), ("first", 0), ("second", 60):
        rig.daemon.add(rig.start_s + time_s, f"app;{name}", 60)
    rig.cursor.write_text(
        json.dumps({"profd_cursor": 1, "done_s": rig.start_s - 15, "sent_requests": 9}))
    assert rig.push().count("merged") == 1
    assert rig.receiver.stacks() == {"app;first": 60000000, "app;second": 60000000}
    assert {series.duration_ns for series in rig.receiver.series()} == {60 * 10**9}
    assert rig.noted()["expired_s"] == 15


@pytest.mark.parametrize("option, content, header, value", [
    ("--token-file", "\ufeffs3cret\r\n\r\n", "Authorization", "Bearer s3cret"),
    ("--basic-auth-file", "me:s3cret\n", "Authorization",
     "Basic " + base64.b64encode(b"me:s3cret").decode()),
    ("--header-file", "# key\r\n\r\nX-Api-Key: s3cret\r\n", "X-Api-Key", "s3cret"),
])
def test_credentials_come_from_files_and_stay_out_of_the_log(rig, option, content, header, value):
    rig.add_windows(1)
    (rig.folder / "secret").write_text(content)
    rig.receiver.script = [Answer(401, f"bad {value} (s3cret)".encode())]
    log = rig.once(option, rig.folder / "secret", "--header", "X-Scope-OrgID: t1", status=1)
    assert "bad " in log and "s3cret" not in log and value.split()[-1] not in log
    headers = rig.receiver.requests[0].headers
    assert (headers[header], headers["X-Scope-OrgID"]) == (value, "t1")


def test_a_new_token_needs_no_restart(rig):
    rig.add_windows(2)
    token = rig.folder / "token"
    token.write_text("stale")
    rig.receiver.answer = lambda request: Answer(
        200 if request.headers["Authorization"] == "Bearer fresh" else 401)
    with rig.following("--token-file", token):
        wait_for(lambda: "credentials" in rig.log.read_text(), "the complaint")
        token.write_text("fresh")
        rig.wait_for_cursor()
    rig.assert_all_arrived()


def test_tls_is_verified_both_ways(rig):
    rig.add_windows(1)
    certificate, key = rig.folder / "cert.pem", rig.folder / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
                   check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    ours = ["--cert-file", certificate, "--key-file", key]
    with Receiver(tls) as rig.receiver:
        assert "--ca-file" in rig.once(*ours, status=1)
        rig.once("--ca-file", certificate, status=1)
        rig.once("--ca-file", certificate, *ours, "--url",
                 rig.receiver.url.replace("127.0.0.1", "localhost"), status=1)
        assert not rig.receiver.requests
        rig.push("--ca-file", certificate, *ours)
        rig.assert_all_arrived()


def test_proxies_are_honoured_and_the_path_is_added_once(rig):
    rig.add_windows(1)
    with Receiver() as proxy:
        proxy.answer = lambda request: Answer(503)
        for ending in "/base/", "/base/v1development/profiles":
            rig.once("--url", rig.receiver.url + ending, http_proxy=proxy.url, status=1)
            assert proxy.requests.pop().path == rig.receiver.url + "/base/v1development/profiles"
        rig.once(http_proxy=proxy.url, no_proxy="127.0.0.1")
    rig.assert_all_arrived()


@pytest.mark.parametrize("options, status, words", [
    (["--to", "jaeger"], 2, "pyroscope"),
    (["--url", "127.0.0.1:1"], 2, "http://"),
    (["--url", "http://me:s3cret@127.0.0.1:1"], 2, "--basic-auth-file"),
    (["--header", "Authorization: Bearer s3cret"], 2, "--token-file"),
    (["--header", "A: b\r\nC: s3cret"], 2, "one line"),
    (["--label", "env"], 2, "KEY=VALUE"),
    (["--to", "parca", "--label", "a.b=c"], 2, "letters, digits"),
    (["--interval", "1.5s"], 2, "whole seconds"),
    (["--token-file", "/nonexistent"], 1, "cannot read /nonexistent"),
    (["--token-file", "/dev/null"], 1, "is empty"),
    (["--cursor", "."], 1, "not a regular file"),
])
def test_wrong_options_are_named_and_send_nothing(rig, options, status, words):
    rig.add_windows(1)
    log = rig.once(*options, status=status)
    assert words in log and "s3cret" not in log
    assert not rig.receiver.requests


@pytest.mark.parametrize("text", ["my notes\n", "{}", '{"profd_cursor": 2, "done_s": 5}'])
def test_a_file_that_is_no_cursor_is_left_alone(rig, text):
    rig.cursor.write_text(text)
    assert "is not a cursor" in rig.once(status=1)
    assert rig.cursor.read_text() == text

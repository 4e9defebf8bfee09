"""A terminal in a private tmux, and a page in headless Chromium, to look at profctl's output."""

import base64
import json
import os
import shutil
import signal
import subprocess

from harness import wait_for


class Terminal:
    """Runs a shell command; the pane stays after it ends."""

    def __init__(self, folder, command, columns=80, rows=24):
        self.socket = folder / "tmux"
        self.tmux("new-session", "-d", "-x", columns, "-y", rows, "-c", folder,
                  "bash", "--norc", "-c", f'{command}; echo "ended with $?"; exec sleep 600')

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A hang-up during its exit would leave LeakSanitizer spinning for good.
        self.tmux("set-option", "-w", "remain-on-exit", "on")
        os.killpg(int(self.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
        self.tmux("kill-server")
        self.socket.unlink(missing_ok=True)

    def tmux(self, *arguments):
        environment = {**os.environ, "LC_ALL": "C.UTF-8", "TZ": "UTC"}
        environment.pop("NO_COLOR", None)
        return subprocess.run(["tmux", "-f", "/dev/null", "-S", self.socket, *map(str, arguments)],
                              env=environment, check=True, stdout=subprocess.PIPE,
                              encoding="utf-8").stdout

    def text(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def expect(self, *present, absent=()):
        def shown():
            screen = self.text()
            return (all(words in screen for words in present)
                    and not any(words in screen for words in absent) and screen)

        try:
            return wait_for(shown, f"{present} without {absent}")
        except AssertionError as error:
            raise AssertionError(f"{error} in\n{self.text()}") from None


class Browser:
    """Speaks the DevTools protocol over a pair of pipes."""

    def __init__(self, folder, width=1200, height=700):
        command = [shutil.which("chromium"), "--headless", "--disable-gpu", "--disable-quic",
                   "--no-first-run", "--disable-background-networking", "--disable-sync",
                   "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND",
                   "--remote-debugging-pipe", f"--user-data-dir={folder / 'chromium'}",
                   *(["--no-sandbox"] if os.geteuid() == 0 else []), "about:blank"]
        self.process = subprocess.Popen(["bash", "-c", 'exec "$@" 3<&0 4>&1 &>/dev/null', "-",
                                         *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.received, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        for domain in "Page", "Runtime", "Network":
            self.call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def receive(self):
        while b"\0" not in self.received:
            more = self.process.stdout.read1()
            assert more, "Chromium has gone"
            self.received += more
        message, _, self.received = self.received.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **parameters):
        request = {"id": 1, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (message := self.receive()):
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        self.settle()

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                           awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def settle(self):
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def text(self, name):
        return self.value(f"document.getElementById('{name}').textContent")

    def mouse(self, x, y, click=False):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for kind in ("mousePressed", "mouseReleased") if click else ():
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key,
                      text=key if len(key) == 1 else "")
        self.settle()

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

"""What `profctl push` sends, for docs/fleet.md.

Four services keep the CPUs busy for a minute under a daemon at the default rate: Python on mixed
library code, the C compiler, a sort and compress pipeline, and copying in the kernel. That minute
is then pushed to a loopback receiver for each target and interval. Bytes are those of the request
bodies and headers, without TCP and TLS. The peer is the same minute as one `profctl dump` in pprof.
An argument is another rate in Hz, which stands in for a host with more busy CPUs.
"""

import os
import resource
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import Daemon, workspace  # noqa: E402
from receivers import Receiver  # noqa: E402

SPAN_S = 60
PYTHON = """
import ast, decimal, hashlib, inspect, json, pickle, re, sqlite3, zlib
text, db = inspect.getsource(inspect), sqlite3.connect(":memory:")
db.execute("create table t(word)")
while True:
    words = json.loads(json.dumps(re.findall(r"\\w+", ast.dump(ast.parse(text)))))
    db.executemany("insert into t values (?)", zip(words))
    db.execute("select word, count(*) from t group by 1").fetchall()
    db.execute("delete from t")
    hashlib.sha256(zlib.compress(pickle.dumps(sorted(words))))
    sum(decimal.Decimal(i).sqrt() for i in range(2000))
"""
SERVICES = {
    "api": "exec /usr/bin/python3 api.py",
    "build": "while :; do gcc -w -O2 -I$SRC -c $SRC/libc.c $SRC/lifecycle.c; done",
    "batch": "while :; do seq 300000 | sort -R | gzip >/dev/null; done",
    "backup": "while :; do tar c /usr/include 2>/dev/null | wc -c >/dev/null; sleep 0.2; done",
}


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(daemon: Daemon, since_s: int, to: str, interval_s: int) -> None:
    with Receiver() as receiver:
        before_s = children_cpu_s()
        daemon.ctl("push", "--once", "--to", to, "--url", receiver.url, "--since", f"@{since_s}",
                   "--interval", f"{interval_s}s", "--cursor", f"{daemon.socket}.{to}{interval_s}",
                   env={**os.environ, "no_proxy": "127.0.0.1"})
        cpu_s = children_cpu_s() - before_s
        sent = sum(len(request.body) + len(request.path) + len(str(request.headers))
                   for request in receiver.kept)
    day = sent * 86400 / SPAN_S
    print(f"{to:10}{interval_s:7} s{day / 1e6:13.0f} MB{day * 10000 / 1e12:16.2f} TB"
          f"{sent * 8 * 10000 / SPAN_S / 1e6:10.0f}{cpu_s * 1000:10.0f} ms")


def main() -> None:
    with workspace() as space:
        (space.folder / "api.py").write_text(PYTHON)
        daemon = space.profd(hz=int(sys.argv[1]) if sys.argv[1:] else 49)
        since_s = int(time.time()) // 60 * 60 + 60
        time.sleep(since_s - time.time())
        for name, command in SERVICES.items():
            space.spawn(command, below=f"{name}.service")
        time.sleep(SPAN_S - 0.2)
        space.end_workloads()
        stacks = daemon.stacks()
        dump = daemon.ctl("dump", "--format", "pprof", text=False).stdout
        print(f"{stacks.total()} samples ({stacks.total() / 49 / SPAN_S:.2f} busy CPUs at 49 Hz), "
              f"{len(stacks)} stacks; one pprof of the minute is {len(dump)} bytes")
        print("target     interval    a host a day       10,000 hosts    Mbit/s  push's CPU")
        for to in "pyroscope", "parca", "otlp":
            for interval_s in 5, 15, 60:
                measure(daemon, since_s, to, interval_s)


if __name__ == "__main__":
    main()

"""The socket's codec on 200,000 stacks, a million nodes and 100,000 named frames.

It is the CPU time of both ends together: encoding, writing and parsing JSON, and decoding. The peer
is json-c on the node table alone, as arrays of numbers.
"""

import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from harness import BUILD  # noqa: E402

if __name__ == "__main__":
    subprocess.run([BUILD / "tests" / "bench" / "wire"], check=True)

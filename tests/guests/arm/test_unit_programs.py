"""The unit tests, as programs of the guest's architecture."""

import subprocess

import pytest
from harness import BUILD


@pytest.mark.parametrize("program", sorted(BUILD.glob("tests/unit/test_*")),
                         ids=lambda path: path.name)
def test_unit(program):
    done = subprocess.run([program], cwd=BUILD, capture_output=True, text=True, errors="replace",
                          timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

"""The unit tests, as programs of the guest's architecture."""

import subprocess

import pytest
from harness import BUILD

SLOW = {"test_jit", "test_store", "test_store_model"}


@pytest.mark.parametrize("program", [
    pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.name in SLOW))
    for path in sorted(BUILD.glob("tests/unit/test_*"))])
def test_unit(program):
    done = subprocess.run([program], cwd=BUILD, capture_output=True, text=True, errors="replace",
                          timeout=900)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

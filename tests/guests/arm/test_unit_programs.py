"""The unit tests, as programs of the guest's architecture."""

import subprocess

import guest
import pytest
from harness import BUILD

# These take minutes, and have most to say where words are 32 bits.
SLOW = {"test_store_model", *(("test_store", "test_jit") if guest.MACHINE == "aarch64" else ())}


@pytest.mark.parametrize("program", [
    pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.name in SLOW))
    for path in sorted(BUILD.glob("tests/unit/test_*"))])
def test_unit(program):
    done = subprocess.run([program], cwd=BUILD, capture_output=True, text=True, errors="replace",
                          timeout=900)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

"""Rules inferred from real binaries' instructions agree with the CFI that those binaries have."""

import subprocess
from collections import Counter

import pytest
from harness import BUILD


# The walk checks each inferred step as well. On i386, callees that pop their arguments mislead.
@pytest.mark.parametrize("binary, skipped, most_wrong", [
    ("/usr/lib/x86_64-linux-gnu/libc.so.6", 7, 0.005),
    ("/usr/bin/python3", 19, 0.005),
    ("/usr/lib32/libc.so.6", 5, 0.05),
])
def test_inferred_rules_agree_with_cfi(binary, skipped, most_wrong):
    output = subprocess.check_output([BUILD / "tests/unit/compare_inference", binary, str(skipped)],
                                     text=True)
    verdicts = Counter(line.split()[0] for line in output.splitlines())
    print(verdicts)
    assert verdicts["right"] > max(20000, 0.88 * verdicts.total())
    assert verdicts["wrong"] < most_wrong * verdicts.total()

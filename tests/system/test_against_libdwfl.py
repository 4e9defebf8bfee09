"""Live samples of real programs unwind to the same frames as with libdwfl."""

import random
import subprocess
from collections import Counter

from harness import BUILD, cc, wait_for
from workloads import WORKLOADS, prepare

SEED = 20240607


def test_same_frames_as_libdwfl(space):
    seeded = random.Random(SEED)
    space.environment.update(PYTHONHASHSEED=str(SEED), PERL_HASH_SEED=str(SEED))
    prepare(space)
    space.shell(cc("libc.c", "-m32 -DWORK=format"))
    commands = [WORKLOADS[name] for name in ("python3", "g++", "perl", "openssl")] + ["./subject"]
    seeded.shuffle(commands)
    options = space.profd(start=False, hz=seeded.randrange(400, 600)).command[1:]
    output = space.folder / "verdicts"
    with output.open("w") as file:
        comparer = subprocess.Popen([BUILD / "tests/unit/compare_libdwfl", *options],
                                    stdin=subprocess.PIPE, stdout=file)
    space.children.append(comparer)
    wait_for(output.read_text, "the comparer to start")
    for command in commands:
        space.run(command)
    comparer.communicate(timeout=60)
    assert comparer.returncode == 0

    lines = output.read_text().splitlines()[1:]
    verdicts = Counter(line.split()[0] for line in lines)
    print(verdicts, sum(int(line.split()[1]) for line in lines), "frames")
    assert [line for line in lines if line.startswith(("differs", "shorter"))] == []
    assert verdicts["same"] > 3000
    assert {"python3", "cc1plus", "perl", "subject"} <= {
        line.split()[2] for line in lines if line.startswith("same")}

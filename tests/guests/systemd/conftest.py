import pytest

pytest.register_assert_rewrite("machine")

from harness import PROGRAMS  # noqa: E402
from machine import APP, CONFIG, DROP_IN, attempt, restart, sh, unit_property  # noqa: E402

# Emulation makes the daemon look far more costly than it is, and tests want many samples soon.
SETTINGS = "frequency = 99\ncpu-budget = 100%\n"


@pytest.fixture(scope="session")
def users():
    """`app` owns a program that nobody else may read. `member` and `stranger` ask for profiles."""
    sh(f"""for user in app member stranger; do useradd -m -K HOME_MODE=0700 $user; done
           cd {APP.parent}
           gcc -O2 -fomit-frame-pointer -DCPU_MS=1000000 {PROGRAMS}/chain.c -o {APP.name}
           chown app: {APP}; chmod 700 {APP}""")


@pytest.fixture
def leftovers(users):
    """Clears away what a test has started or changed, also if it failed."""
    yield
    sh("systemctl stop 'app*.service'")
    print(attempt("journalctl --no-pager -o cat -u profd --cursor-file /run/test-cursor").stdout)
    if DROP_IN.exists():
        DROP_IN.unlink()
        sh("systemctl daemon-reload; systemctl stop profd")


@pytest.fixture
def profd(leftovers):
    """The installed service, which must not crash meanwhile."""
    if not CONFIG.exists():
        sh("dpkg -i /src/profd.deb")
    if CONFIG.read_text() != SETTINGS or unit_property("ActiveState") != "active":
        CONFIG.write_text(SETTINGS)
        restart()
    yield
    if not DROP_IN.exists():
        assert unit_property("NRestarts") == "0"


@pytest.fixture
def report(capsys):
    """Prints a figure, also when the test passes."""
    def show(text):
        with capsys.disabled():
            print(f"({text}) ", end="")
    return show

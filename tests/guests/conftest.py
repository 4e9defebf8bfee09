import subprocess


def pytest_runtest_logreport(report):
    """Shows a failure at once: a guest is slow, and may hang before pytest's summary."""
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstdout}", flush=True)
        # The daemon leaves no core, so this is the only record of where it crashed.
        subprocess.run("dmesg | tail -n 60", shell=True)

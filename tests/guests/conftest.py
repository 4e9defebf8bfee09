def pytest_runtest_logreport(report):
    """Shows a failure at once: a guest is slow, and may hang before pytest's summary."""
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstdout}", flush=True)

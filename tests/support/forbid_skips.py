"""A pytest plugin that fails the run if any test or module is skipped. Enable it with `-p`."""

import pytest


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):  # An xdist worker's reports reach the controller.
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", ()):
        reporter.write_line(f"UNEXPECTED SKIP {report.nodeid}: {report.longrepr[2]}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

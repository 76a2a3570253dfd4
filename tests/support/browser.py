import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import gallery
from tests.support.firefox import launch_firefox

_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="session")
def patients(server):
    return server.upload(gallery.generate_patient_rows(), name=f"{gallery.HTML_INJECTION}.csv")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE_FLAGS)


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or pytest.skip("firefox-esr is not installed")
    with launch_firefox(program, tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script throws."""
    errors = []
    with browser.new_context() as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors

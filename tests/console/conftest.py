"""Chromium, and servers for it to look at. `TRIFT` names the binary."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from browser import Browser

from server import Server


def pytest_addoption(parser):
    parser.addoption("--screenshots", type=Path, help="a folder in which to save each page, in both themes")
    parser.addoption("--picture", type=Path, help="where to save the picture of the demo job")


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    binary = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()

    def start(*arguments):
        server = Server([binary, *arguments], tmp_path_factory.mktemp("server"))
        servers.callback(server.stop)
        server.start()
        return server

    with ExitStack() as servers:
        yield start


@pytest.fixture(scope="session")
def chromium(request):
    # Given both paths, Selenium downloads nothing.
    programs = shutil.which("chromium"), shutil.which("chromedriver")
    assert all(programs), "install chromium and chromium-driver"
    browser = Browser(*programs, request.config.getoption("screenshots"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def browser(chromium):
    """Fails the test if a page logged an error, or asked another origin for anything."""
    yield chromium
    chromium.finish()

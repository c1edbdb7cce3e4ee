import shutil
from contextlib import chdir

import pytest

from raysearch._report.page import write_report
from support import TOY, browser_page, drive


@pytest.fixture(scope="session")
def painted(tmp_path_factory):
    """Return a function that runs the painter with some overrides, once for all tests."""
    studies = {}

    def run(*overrides):
        if overrides not in studies:
            with chdir(shutil.copytree(TOY, tmp_path_factory.mktemp("painted") / "toy")):
                studies[overrides] = drive(*overrides, source="painter.yml")
            write_report(studies[overrides].path)
        return studies[overrides]

    return run


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        troubles = []
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: troubles.append(what))
        yield page, troubles


@pytest.fixture
def page(browser):
    yield browser[0]
    browser[0].goto("about:blank")
    assert browser[1] == []

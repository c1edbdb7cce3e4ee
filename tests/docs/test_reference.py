"""The reference is what the code says today."""

import re
import runpy

import pytest

import raysearch
from support import ROOT

FOLDER = ROOT / "docs" / "reference"


@pytest.fixture(scope="module")
def render():
    return runpy.run_path(str(FOLDER / "generate.py"))["render"]


@pytest.mark.parametrize("name", sorted(page.name for page in FOLDER.glob("*.md")))
def test_the_page_is_not_stale(name, render):
    assert (FOLDER / name).read_text("utf-8") == render(name), "Run `make reference`."


@pytest.mark.parametrize("name", ["keys.md", "commands.md"])
def test_every_key_and_option_has_help(name, render):
    assert re.findall(r"^- \*\*`(.*)`\*\*(?: \(.*\))?$", render(name), re.M) == []


def test_every_public_name_has_a_section(render):
    assert set(re.findall(r"^### (\w+)$", render("python.md"), re.M)) == set(raysearch.__all__)

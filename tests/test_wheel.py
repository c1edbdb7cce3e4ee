"""The other tests run on the source folders, so they would not miss a file left out of a wheel."""

import os
import shutil
import zipfile

import pytest

from support import ROOT, cli

INSTALLED_AS = {
    "raysearch": "raysearch",
    "examples": "raysearch/examples",
    "search_spaces": "raysearch/search_spaces",
    "trainables": "raysearch_trainables",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the source, with its wheel unpacked in `site`."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in INSTALLED_AS:
        unwanted = shutil.ignore_patterns("__pycache__", ".*", "studies")
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    result = cli("-c", build, python=True, cwd=folder)
    assert result.returncode == 0, result.stderr
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder


def test_the_wheel_holds_every_file(built):
    missing = [
        file
        for source, target in INSTALLED_AS.items()
        for file in (built / source).rglob("*")
        if not (built / "site" / target / file.relative_to(built / source)).exists()
    ]
    assert missing == []


def test_a_users_own_trainables_folder_does_not_hide_the_installed_one(built, tmp_path):
    (tmp_path / "trainables" / "adagan").mkdir(parents=True)
    (tmp_path / "trainables" / "__init__.py").write_text("raise SystemExit('the wrong one')")
    installed = os.environ | {"PYTHONPATH": str(built / "site")}
    spaces = built / "site" / INSTALLED_AS["search_spaces"]
    shutil.copy(spaces / "adagan.yml", spaces / "not_in_the_clone.yml")
    result = cli("tune", "not_in_the_clone", "--dry-run", cwd=tmp_path, env=installed)
    assert result.returncode == 0, result.stderr
    assert "trainable: adagan" in result.stdout

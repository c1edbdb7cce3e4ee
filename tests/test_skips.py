import shutil

from support import ROOT, cli

TESTS = """import pytest
def test_gpu(): pytest.skip("needs a GPU")
def test_data(): pytest.skip("../shared/data is absent")
def test_library(): pytest.importorskip("no_such_library")
@pytest.mark.skip
def test_marked(): pass
"""


def test_ci_fails_on_a_skip_unless_a_gpu_or_optional_data_is_missing(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest; pytest.importorskip('no_such_library')")
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["-m", "pytest", "-rfE", "--continue-on-collection-errors"]
    result = cli(*options, python=True, cwd=tmp_path)
    lines = [line.split() for line in result.stdout.splitlines()]
    named = {words[1] for words in lines if words and words[0] in ("FAILED", "ERROR")}
    assert named == {"test_whole.py", "test_some.py::test_library", "test_some.py::test_marked"}
    assert result.returncode == 1 and "2 skipped" in result.stdout

"""Which files are a library's, and which are the user's."""

import json
from pathlib import Path

import numpy as np

import raysearch
from raysearch._hook.libraries import is_library
from raysearch._space.loading import load_space
from raysearch._study.problem.user_files import find_user_code


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_python_its_packages_and_raysearch_are_libraries():
    assert all(is_library(module.__file__) for module in (json, np, raysearch))
    assert not is_library(__file__)


def test_a_project_may_be_the_folder_of_its_own_environment(tmp_path):
    write(tmp_path, {"pyvenv.cfg": ""})
    assert is_library(tmp_path / "bin/torchrun")
    for name in ("train.py", "src/editable/lib/net.py", "my-packages/net.py"):
        assert not is_library(tmp_path / name)


def test_what_pip_has_put_in_a_target_folder_is_not_the_users_code(tmp_path, monkeypatch):
    record = "sklearn/__init__.py,sha256=0,1\nscikit_learn-1.0.dist-info/RECORD,,\n"
    files = {"scikit_learn-1.0.dist-info/RECORD": record, "sklearn/__init__.py": "", "mine.py": ""}
    write(tmp_path / "deps", files)
    write(tmp_path, {"train.py": "def train(config):\n    import sklearn, mine"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "deps")
    space = load_space({"trainable": "train.py:train", "params": {"x": {"uniform": [0, 1]}}})
    assert sorted(Path(file).name for file in find_user_code(space)) == [
        "mine.py",
        "train.py",
    ]

"""What counts as a change of the problem, and what does not. Nothing is trained here."""

import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from raysearch._space.space import load_space
from raysearch._study import fingerprints
from raysearch._study.problem import describe_problem, find_inputs

PROJECT = {
    "space.yml": "command: bash run.sh --config conf/a.yaml --out-dir results --labels=labels.csv\n"
    "params: {lr: {uniform: [0, 1]}, images: ../shared, net: {choice: [s.json, m.json]}}\n",
    "run.sh": 'python tools/train.py "$@" > last.txt\n',
    "tools/train.py": '''"""Trains."""
import argparse, sys
sys.path.append("..")
from net import layers
parser = argparse.ArgumentParser()
parser.add_argument("--data-dir", default="defaults")
parser.add_argument("--save-dir", default="saved")
table = open("table.txt").read()
def main():
    import late
    importlib.import_module(f"heads.{name}")
masks = Path("./masks/")
@hydra.main(config_path="../configs")
def other():
    open("history.json", "w").write(str(layers.WIDTH * 1.0))
''',
    "net/__init__.py": "",
    "net/layers.py": "from .parts import WIDTH\n",
    "net/parts.py": "WIDTH = 1\n",
    **dict.fromkeys(["tools/late.py", "heads/big.py", "net/loss.py"], "A = 1\n"),
    "configs/loss/focal.yaml": "_target_: net.loss.Focal\ngamma: 1\n",
    "masks/0.png": "1",
    "conf/a.yaml": "depth: 1\ntrain: sets/train\nlog_dir: results\n",
    **dict.fromkeys(["s.json", "m.json", "history.json"], '{"a": 1, "b": [2]}'),
    **dict.fromkeys(["labels.csv", "table.txt", "last.txt", "unused.py"], "1"),
    **dict.fromkeys(["sets/train/0.txt", "defaults/0.txt", "../shared/0.txt"], "1"),
    **dict.fromkeys(["results/0.txt", "saved/0.txt", "sets/train/labels.cache"], "1"),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        file = Path(os.path.normpath(tmp_path / "project" / name))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.chdir(tmp_path / "project")


def problem_of(source="space.yml", *overrides):
    space = load_space(source, overrides)
    return describe_problem(space, find_inputs(space), {}, with_content=False)


def changes_after(name, edit):
    before, text = problem_of(), Path(name).read_text()
    Path(name).write_text(edit(text))
    changes = problem_of().changes_from(before)
    Path(name).write_text(text)
    return changes


def test_each_input_is_named_when_it_changes(project):
    named = {
        "tools/train.py": "tools/train.py",
        "tools/late.py": "tools/late.py",
        "net/parts.py": "net/parts.py",
        "conf/a.yaml": "conf/a.yaml",
        "labels.csv": "labels.csv",
        "table.txt": "table.txt",
        "heads/big.py": "heads/big.py",
        "net/loss.py": "net/loss.py",
        "configs/loss/focal.yaml": "configs",
        "masks/0.png": "masks",
        "m.json": "m.json",
        "sets/train/0.txt": "sets/train",
        "defaults/0.txt": "defaults",
        "../shared/0.txt": "../shared",
    }
    for file, name in named.items():
        assert changes_after(file, lambda text: text.replace("1", "2")) == [f"{name} has changed"]
    assert changes_after("run.sh", lambda text: f"export A=1\n{text}") == ["run.sh has changed"]
    (line,) = changes_after("space.yml", lambda text: text.replace("run.sh", "run.sh --amp"))
    assert line.startswith("the command was bash run.sh --config")


def test_a_variable_that_the_command_passes_belongs_to_the_problem(project, monkeypatch):
    command = "command=bash run.sh --data ${envvar:SET} --login ${envvar:HUB_TOKEN}"
    monkeypatch.setenv("SET", "sets/train")
    monkeypatch.setenv("HUB_TOKEN", "one")
    before = problem_of("space.yml", command)
    assert "sets/train" in before.data
    monkeypatch.setenv("SET", "hard")
    monkeypatch.setenv("HUB_TOKEN", "another")
    assert problem_of("space.yml", command).changes_from(before) == ["$SET has changed"]


def test_outputs_and_unused_files_are_no_change(project):
    for file in ("results/0.txt", "saved/0.txt", "history.json", "last.txt", "unused.py"):
        assert changes_after(file, lambda text: text.replace("1", "2")) == [], file
    assert changes_after("sets/train/labels.cache", lambda text: "2") == []
    assert changes_after("space.yml", lambda text: f"{text}budget: {{trials: 99}}\n") == []


def test_comments_and_layout_are_no_change(project):
    def restyle(text):
        text = text.replace('"""Trains."""', "# A comment\n").replace('"', "'")
        return text.replace("def main():", 'def main(\n):\n    """Now it says why."""')

    edits = {
        "tools/train.py": restyle,
        "net/parts.py": lambda text: "\ufeffWIDTH = (\r\n  1\r\n)\r\n",
        "run.sh": lambda text: f"#!/bin/bash\n\n  {text}",
        "conf/a.yaml": lambda text: "# Why\n{log_dir: results, train: 'sets/train', depth: 1}",
        "s.json": lambda text: '\ufeff{\n  "b": [2],\n  "a": 1\n}\n',
    }
    for file, edit in edits.items():
        assert changes_after(file, edit) == [], file


def test_the_place_of_the_project_is_no_change(project, tmp_path, monkeypatch):
    before = problem_of()
    (tmp_path / "project").rename(tmp_path / "renamed")
    monkeypatch.chdir(tmp_path / "renamed")
    assert problem_of().id == before.id


def test_labels_are_read_whole_beside_data_that_is_only_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_READ_BYTES", 10_000)
    monkeypatch.setattr(fingerprints, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(fingerprints, "_BLOCKS", 2)
    for number in range(40):
        (tmp_path / f"{number}.raw").write_bytes(bytes(1000))
        (tmp_path / f"{number}.txt").write_text("0 0.5 0.5")
    labels = np.zeros(5000)
    np.savez(tmp_path / "all.npz", labels=labels)
    found = [fingerprints.of_files(fingerprints.files_in(tmp_path))]
    (tmp_path / "27.txt").write_text("1 0.5 0.5")
    found.append(fingerprints.of_files(fingerprints.files_in(tmp_path)))
    labels[2500] = 1
    np.savez(tmp_path / "all.npz", labels=labels)
    found.append(fingerprints.of_files(fingerprints.files_in(tmp_path)))
    assert len(set(found)) == 3


CELL = """
import numpy as np, torch, helper
torch.manual_seed(0)
model, labels, names = torch.nn.Linear(1, 1), np.array([0, 1]), {"cat", "dog"}
API_KEY = "0123456789abcdef-old"
unused = 1
DATA = 'sets/a'

class Scale:
    factor = 2
    def __call__(self, x):
        return x * self.factor

def loss(x):
    return Scale()(x) + helper.OFFSET

def train(config):
    rows = np.loadtxt('rows.csv')
    torch.save(rows, open('kept/a.bin', 'wb'))
    if API_KEY and names and DATA:
        return loss(model(torch.ones(1)).item() + sum(n for n in labels)) + round(1.5, ndigits=1)
"""


def test_a_notebooks_function_counts_with_all_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    Path("helper.py").write_text("OFFSET = 1")
    files = [Path(name) for name in ("rows.csv", "sets/a/0.txt", "kept/a.bin")]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("1")

    def run_cell(text):
        notebook = ModuleType("__main__")
        exec(compile(text, f"<cell {hash(text)}>", "exec"), vars(notebook))
        return problem_of({"trainable": notebook.train, "params": {"x": {"uniform": [0, 1]}}})

    before = run_cell(CELL)
    restyled = CELL.replace("(config):", '(config):\n    """Why."""\n\n    # How')
    assert run_cell(restyled.replace("-old", "-new").replace("unused = 1", "")).id == before.id
    for old, new, name in [
        ("1.5", "2.5", "the code of train"),
        ("factor = 2", "factor = 3", "the global `Scale`"),
        ("(x) + helper", "(x) - helper", "the global `loss`"),
        ("[0, 1]", "[1, 1]", "the global `labels`"),
        ("seed(0)", "seed(1)", "the global `model`"),
    ]:
        assert run_cell(CELL.replace(old, new)).changes_from(before) == [f"{name} has changed"]
    Path("helper.py").write_text("OFFSET = 2")
    for file in files:
        file.write_text("2")
    changed = [line.split()[0] for line in run_cell(CELL).changes_from(before)]
    assert sorted(changed) == ["helper.py", "rows.csv", "sets/a"]
    del sys.modules["helper"]

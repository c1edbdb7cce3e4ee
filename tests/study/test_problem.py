"""What counts as a change of the code and the settings. test_inputs.py has what trials read."""

import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from raysearch._space.loading import load_space
from raysearch._study.fingerprints import data as fingerprints
from raysearch._study.problem.description import describe_problem
from raysearch._study.problem.given_paths import find_paths, in_settings

PROJECT = {
    "space.yml": "command: bash run.sh --config conf/a.yaml --labels=labels.csv\n"
    "params: {lr: {uniform: [0, 1]}, images: ../shared/*.txt, net: {choice: [s.json, m.json]}}\n",
    "run.sh": 'python tools/train.py "$@" <table.txt\n',
    "tools/train.py": '''"""Trains."""
import sys
sys.path.append("..")
from net import layers
def main():
    import late
    importlib.import_module(f"heads.{name}")
    print(layers.WIDTH * 1.0)
''',
    "net/__init__.py": "",
    "net/layers.py": "from .parts import WIDTH\n",
    "net/parts.py": "WIDTH = 1\n",
    **dict.fromkeys(["tools/late.py", "heads/big.py", "unused.py"], "A = 1\n"),
    "conf/a.yaml": "depth: 1\nroot: .\ntrain: sets/train\nbase: base.yaml\n",
    **dict.fromkeys(["s.json", "m.json", "conf/base.yaml"], '{"a": 1, "b": [2]}'),
    **dict.fromkeys(["labels.csv", "table.txt", "sets/train/0.txt", "../shared/0.txt"], "1"),
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        file = (tmp_path / "project" / name).resolve()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.chdir(tmp_path / "project")


def problem_of(source="space.yml", *overrides):
    space = load_space(source, overrides)
    return describe_problem(space, with_content=False)


def changes_after(name, edit):
    before, text = problem_of(), Path(name).read_text()
    Path(name).write_text(edit(text))
    changes = problem_of().changes_from(before)
    Path(name).write_text(text)
    return changes


def test_each_script_and_module_is_named_when_it_changes(project):
    for file in ("tools/train.py", "tools/late.py", "net/parts.py", "heads/big.py"):
        assert changes_after(file, lambda text: text.replace("1", "2")) == [f"{file} has changed"]
    assert changes_after("run.sh", lambda text: f"export A=1\n{text}") == ["run.sh has changed"]
    (line,) = changes_after("space.yml", lambda text: text.replace("run.sh", "run.sh --amp"))
    assert line.startswith("the command was bash run.sh --config")


def test_paths_are_found_in_the_command_its_script_the_parameters_and_configs(project):
    space = load_space("space.yml")
    found = find_paths(in_settings(space.settings, space.tree), Path.cwd())
    names = "run.sh conf/a.yaml labels.csv ../shared s.json m.json tools/train.py table.txt"
    names += " sets/train conf/base.yaml"
    assert set(found) == {Path(name).resolve() for name in names.split()}


def test_a_variable_that_the_command_passes_belongs_to_the_problem(project, monkeypatch):
    command = "command=bash run.sh --data ${envvar:SET} --login ${envvar:HUB_TOKEN}"
    monkeypatch.setenv("SET", "sets/train")
    monkeypatch.setenv("HUB_TOKEN", "one")
    before = problem_of("space.yml", command)
    monkeypatch.setenv("SET", "hard")
    monkeypatch.setenv("HUB_TOKEN", "another")
    assert problem_of("space.yml", command).changes_from(before) == ["$SET has changed"]


def test_unused_code_and_the_budget_are_no_change(project):
    assert changes_after("unused.py", lambda text: text.replace("1", "2")) == []
    assert changes_after("space.yml", lambda text: f"{text}budget: {{trials: 99}}\n") == []


def test_comments_and_layout_are_no_change(project):
    def restyle(text):
        text = text.replace('"""Trains."""', "# A comment\n").replace('"', "'")
        return text.replace("def main():", 'def main(\n):\n    """Now it says why."""')

    edits = {
        "tools/train.py": restyle,
        "net/parts.py": lambda text: "\ufeffWIDTH = (\r\n  1\r\n)\r\n",
        "run.sh": lambda text: f"#!/bin/bash\n\n  {text}",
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

class Scale:
    factor = 2
    def __call__(self, x):
        return x * self.factor

def loss(x):
    return Scale()(x) + helper.OFFSET

def train(config):
    if API_KEY and names:
        return loss(model(torch.ones(1)).item() + sum(n for n in labels)) + round(1.5, ndigits=1)
"""


def test_a_notebooks_function_counts_with_all_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "helper", raising=False)
    Path("helper.py").write_text("OFFSET = 1")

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
    assert run_cell(CELL).changes_from(before) == ["helper.py has changed"]
    del sys.modules["helper"]

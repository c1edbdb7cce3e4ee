"""The tutorial's commands and its Python, in their order, on a shorter study with no Ray."""

import json
import os
import re
import sys
import textwrap
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from typer.testing import CliRunner

import raysearch
from manual_pages import blocks_of
from raysearch._commands.check.findings import JSON_KEYS, Findings
from raysearch._commands.cli import app
from raysearch._driver.local import LocalBackend
from raysearch._space.loading import load_space
from support import ROOT

SHORTER = {
    "tune": ["budget.trials=1", "resources.max_concurrent=1"],
    "confirm": ["--seeds", "2"],
}


def run(words):
    words = [*words, *SHORTER.get(words[0], ())]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def without_figures(text):
    return re.sub(r"\d+(\.\d+)?", "0", " ".join(text.split()))


def keys_in(value):
    """The keys of a JSON object, and of the objects in it that are not keyed by users' names."""
    inner = [value.get("verdict") or {}, *value.get("trials", ()), *value.get("finalists", ())]
    return {*value, *(key for each in inner for key in each)}


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "raysearch._ray.backend.ray_backend", lambda space, job, *_: closing(LocalBackend(job))
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "tutorial")
    monkeypatch.delitem(sys.modules, "train", raising=False)
    blocks = blocks_of(ROOT / "docs" / "tutorial.md")
    for block, after in pairwise([*blocks, blocks[0]]):
        output = ""
        for program, *words in block.commands:
            assert program in ("cd", "raysearch")
            output += (os.chdir(*words) or "") if program == "cd" else run(words)
        if block.language == "python":
            exec(block.text, {})
            output = printed = capsys.readouterr().out
        elif block.language == "py":
            assert textwrap.indent(block.text, "    ") in Path("train.py").read_text()
        elif block.language == "yaml":
            assert block.text == Path("train.yml").read_text()
        is_of_the_long_study = any(words[1] in (*SHORTER, "show") for words in block.commands)
        if after.language == "text" and not is_of_the_long_study:
            assert without_figures(after.text) in without_figures(output)
    del sys.modules["train"]

    study = raysearch.load()
    assert [run.state for run in study.confirmations] == ["complete", "complete"]
    assert float(re.findall(r"accuracy: (\S+)", printed)[0]) == pytest.approx(
        study.best.score, abs=1e-4
    )
    reference = (ROOT / "docs" / "reference" / "json.md").read_text()
    listed = set(re.findall(r"^- \*\*`(\w+)`", reference, re.M))
    confirmed = json.loads(
        CliRunner().invoke(app, ["confirm", str(study.path), "--seeds=2", "--json"]).stdout
    )
    assert keys_in(study.to_dict()) | keys_in(confirmed) | set(JSON_KEYS) == listed
    assert Findings().as_json(load_space("train.yml")).keys() == JSON_KEYS.keys()

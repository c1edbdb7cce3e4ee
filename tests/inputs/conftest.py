"""The built-in trainables at their smallest, driven through the command line in this process."""

import json
import re
import signal
import sys
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from raysearch._commands.cli import main
from raysearch._export.export import write_export
from raysearch._space.loading import load_space
from raysearch._trainable.user_code import find_trainable
from small_trainables import params_of, write_data
from support import drive


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def warnings(self):
        return [line for line in (self.out + self.err).splitlines() if "Skipped" in line]


class Stock:
    """Clean data for every trainable, and an export of each, made when first asked for."""

    def __init__(self, folder):
        self.folder = write_data(folder)

    def space(self, name, params, **settings):
        content = {"trainable": name, "budget": {"trials": 1}, **(settings or {"steps": 1})}
        content["params"] = params_of(name, self.folder) | params
        Path("space.yml").write_text(json.dumps(content, default=str, ensure_ascii=False))
        return "space.yml"

    def export(self, name):
        if not (export := self.folder / name / "model").exists():
            export.parent.mkdir(exist_ok=True)
            with chdir(export.parent):
                study = drive(source=self.space(name, {}))
                write_export(study, study.best, export)
        return export


class User:
    def __init__(self, stock, capfd, monkeypatch):
        self.stock, self.export, self._capfd, self._patch = stock, stock.export, capfd, monkeypatch

    def run(self, *words, status=0):
        """Any exception but the command's own exit, which would be a traceback, fails the test."""
        self._capfd.readouterr()
        self._patch.setattr(sys, "argv", ["raysearch", *map(str, words)])
        handlers = {
            kind: signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
        try:
            with pytest.raises(SystemExit) as stop:
                main()
        finally:
            for kind, handler in handlers.items():
                signal.signal(kind, handler)
        result = Result(stop.value.code, *self._capfd.readouterr())
        assert result.status == status, result.out + result.err
        return result

    def check(self, name, params, **settings):
        """All that `tune` does before it starts Ray."""
        return self.run("tune", self.stock.space(name, params, **settings), "--dry-run")

    def error(self, *words):
        message = self.run(*words, status=2).err
        assert len(re.findall("(^|[\r\n])Error: ", message)) == 1
        return message

    def refused(self, name, params):
        """What `tune` itself says."""
        self._patch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
        message = self.error("tune", self.stock.space(name, params))
        assert not Path("studies").exists()
        return message

    def started(self, name, params):
        space = load_space(self.stock.space(name, params))
        model = find_trainable(name)()
        model.device, model.steps = torch.device("cpu"), 2
        torch.manual_seed(0)
        model.setup(space.example)
        model.reset(space.example, 0)
        return model

    def evaluate(self, name, params, *options):
        overrides = [
            f"params.{k}={json.dumps(v, default=str, ensure_ascii=False)}"
            for k, v in params.items()
        ]
        result = self.run("evaluate", self.export(name), *overrides, *options, "--json")
        return json.loads(result.out), result.warnings


@pytest.fixture(scope="session")
def stock(tmp_path_factory):
    return Stock(tmp_path_factory.mktemp("stock"))


@pytest.fixture
def user(stock, tmp_path, capfd, monkeypatch):
    """Works in a folder with an awkward name, which is also the home and holds the caches."""
    (home := tmp_path / "dé jà [1] 5% ~").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return User(stock, capfd, monkeypatch)

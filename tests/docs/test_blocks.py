"""Every YAML block of the manual loads, its Python examples run, and its commands exist."""

import re
import sys
from contextlib import closing
from pathlib import Path
from types import ModuleType

import pytest
import typer

import raysearch
from manual_pages import PAGES, blocks_of, pages_with
from raysearch._commands.cli import app
from raysearch._driver.local import LocalBackend
from raysearch._space.loading import load_space
from raysearch._space.settings import Settings
from raysearch._space.yaml.document import parse
from support import ROOT, drive

TUTORIAL = "docs/tutorial.md"  # test_tutorial.py runs it
AROUND_A_PART = {
    "command": "[python, train.py]",
    "resume": "[--resume]",
    "steps": "10",
    "params": "{lr: {loguniform: [1e-4, 1], default: 0.1}}",
}
"""The rest of a search space, for a block that shows only some of its keys."""
KEYS_OF_A_SWEEP = {"program", "method", "parameters"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The reader's project. Its scripts have no parser that we know, so they take any flag."""
    monkeypatch.chdir(tmp_path)
    for name in ("train.py", "test.py", "sample.py"):
        Path(name).touch()
    Path("config.json").write_text('{"optimizer": {"args": {"lr": 1}}, "trainer": {"epochs": 1}}')
    Path("data").mkdir()
    for name in ("yolo", "torchrun", "raysearch"):
        Path(name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


def save_files(blocks):
    for block in blocks:
        if block.file_name:
            Path(block.file_name).parent.mkdir(exist_ok=True, parents=True)
            Path(block.file_name).write_text(block.text)


def space_in(block):
    """Load a block as a search space. Return None for a comment, or for another tool's file."""
    keys = parse(block.text, str, Path())[0] or {}
    is_sweep = keys.keys() >= KEYS_OF_A_SWEEP
    names_code = "command" in keys or "trainable" in keys
    if not keys or (block.file_name and not is_sweep and not names_code):
        return None
    given = {*keys, "command", "resume", "params"} if names_code else keys
    rest = [f"{k}: {v}\n" for k, v in AROUND_A_PART.items() if k not in given and not is_sweep]
    Path("block.yml").write_text("".join([block.text, *rest]))
    return load_space("block.yml")


@pytest.mark.parametrize("page", pages_with("yaml"))
def test_the_yaml_blocks_load(page):
    save_files(blocks := blocks_of(ROOT / page))
    defined = {block.file_name for block in blocks if block.language == "python"}
    for block in blocks:
        space = space_in(block) if block.language == "yaml" else None
        if space and Path(space.settings.trainable.partition(":")[0]).name in defined:
            study = drive("budget={trials: 2}", source="block.yml")
            assert study.best.state == "complete"


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page != TUTORIAL])
def test_the_python_examples_run(page, monkeypatch):
    """A page's blocks run in turn, as in a notebook. Studies have two trials, and no Ray."""
    monkeypatch.setattr(
        "raysearch._ray.backend.ray_backend", lambda space, job, *_: closing(LocalBackend(job))
    )
    monkeypatch.setattr(
        "raysearch._api.load_space", lambda source, _: load_space(source, ["budget={trials: 2}"])
    )
    save_files(blocks := blocks_of(ROOT / page))
    monkeypatch.setitem(sys.modules, "__notebook__", notebook := ModuleType("__notebook__"))
    for block in blocks:
        if block.language == "python":
            exec(compile(block.text, page, "exec"), vars(notebook))


@pytest.mark.parametrize("page", pages_with("sh"))
def test_the_commands_parse(page):
    commands = typer.main.get_command(app).commands
    for words in (words for block in blocks_of(ROOT / page) for words in block.commands):
        if words[0] == "raysearch":
            name, *arguments = words[1 : words.index(">") if ">" in words else None]
            commands[name].make_context(name, arguments)


def test_the_names_in_the_text_exist():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    calls = set(re.findall(r"`@?raysearch\.(\w+)", text)) - {"log", "trainables", "outlines"}
    assert calls <= {*raysearch.__all__, "__all__", "__version__"}
    assert set(re.findall(r"`raysearch\s([a-z]+)", text)) <= set(
        typer.main.get_command(app).commands
    )
    for block in ("budget", "search", "resources", "checkpoints"):
        keys = set(re.findall(rf"`{block}\.(\w+)", text)) - {"py", "md"}
        assert keys <= Settings.model_fields[block].annotation.model_fields.keys()

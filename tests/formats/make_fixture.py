"""Stores what this version writes as FORMAT.tar.xz. Run it once, when a format is released:

    PYTHONPATH=tests python tests/formats/make_fixture.py

`stopped` is a study under real Ray that had ended with a verdict, and was then extended and stopped
between two reports. `forked` was stopped among its forks, and `recipe` is that study run to its end.
`built_in` has the layout of each built-in trainable's states: with zeros for numbers, so that they
take no room.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_map_only

import small_trainables
from raysearch._study.folder import FORMAT
from raysearch._trainable.readers.state_file import save_state
from support import RAYSEARCH, ROOT, TOY, cli, drive, through_a_file, wait_for

OWN_CODE = ("notebook.py", "run.py", "program.yml")
LINE = """trainable: line.py:Line
steps: 36
report_every: 6
budget: {trials: 8}
search: {confirm: 2, try_first: [{fault: raise}, {fault: nan}]}
resources: {max_concurrent: 1}
params:
  data: data
  fault: {choice: [none, raise, nan], default: none}
  fault_at: 7
  schedule:
    base_lr: {loguniform: [1e-3, 0.2]}
    policy: {choice: {fixed: {}, poly: {power: {uniform: [0.5, 2]}}}}
"""
FUNCTION = """import raysearch

def train(config):
    first = raysearch.get_checkpoint() or 0
    for epoch in range(first + 1, 7):
        raysearch.report({"loss": config["x"] / epoch}, checkpoint=epoch)
"""
FUNCTION_SPACE = """trainable: train.py:train
steps: 6
budget: {trials: 4}
params: {x: {uniform: [1, 2], default: 2}}
"""


def write_study():
    for name in ("line.py", "noise.py"):
        shutil.copy(TOY / name, name)
    Path("line.yml").write_text(LINE)
    Path("data").mkdir()
    Path("data/note.txt").write_text("1")
    tune = ["tune", "line.yml", "--out", "stopped"]
    for command in (tune, ["export", "stopped", "--to", "model"]):
        cli(*command).check_returncode()
    for name in ("slow", "steps.log"):
        Path(name).touch()
    process = subprocess.Popen([*RAYSEARCH, *tune, "budget.trials=12"])
    wait_for(lambda: process.poll() is not None or Path("steps.log").read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    Path("stopped.json").write_text(cli("show", "stopped", "--json").stdout)
    for pattern in ("slow", "steps.log", "stopped/**/report.html", "stopped/raysearch.log"):
        for file in list(Path().glob(pattern)):
            file.unlink()
    for file in Path().glob("stopped/trials/*/output.txt"):
        file.write_text(file.read_text().replace(f"{ROOT}/", ""))


def write_function_study():
    Path("train.py").write_text(FUNCTION)
    Path("function.yml").write_text(FUNCTION_SPACE)
    drive(source="function.yml", reports=9)
    Path("out").rename("function")
    Path("function.json").write_text(cli("show", "function", "--json").stdout)


def write_forked_studies():
    for name in ("forking.py", "forking.yml"):
        shutil.copy(TOY / name, name)
    for name, reports in (("forked", 24), ("recipe", None)):
        drive(source="forking.yml", reports=reports)
        Path("out").rename(name)
        Path(f"{name}.json").write_text(cli("show", name, "--json").stdout)
    cli("export", "recipe", "--to", "recipe-model").check_returncode()


def write_own_code_studies():
    """A class and a function given from Python, and a program, with the code of format 1's."""
    with tarfile.open(Path(__file__).with_name("1-own-code.tar.xz")) as archive:
        archive.extractall(
            members=[archive.getmember(f"./{name}") for name in OWN_CODE], filter="data"
        )
    exec(
        compile(Path("notebook.py").read_text(), "notebook.py", "exec"),
        cell := {"__name__": "__main__"},
    )
    # A pickle is stored with the folders that it may import from, which here would be the clone's.
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib")]
    path = [folder for folder in sys.path if folder.startswith(tuple(installed))]
    for name, source in (cell["SPACES"] | {"program": "program.yml"}).items():
        with mock.patch.object(sys, "path", path):
            drive(source=source, reports=9)
        Path("out").rename(name)
        Path(f"{name}.json").write_text(cli("show", name, "--json").stdout)
        cli("export", name, "--to", f"{name}-model").check_returncode()


def write_built_in(data):
    small_trainables.write_data(data)
    for name in small_trainables.NAMES:
        model = small_trainables.started(name, data)
        model.step(0)
        params = model.Params(**small_trainables.params_of(name, data))
        state = through_a_file(model.state_dict())
        weights = {key: part for key, part in state.items() if key not in model.resume_only}
        (folder := Path("built_in", name)).mkdir(parents=True)
        given = params.model_dump(mode="json", by_alias=True, round_trip=True, fallback=str)
        (folder / "params.json").write_text(json.dumps(given).replace(str(data), "DATA"))
        for part, content in (("state", state), ("export", model.export(params, weights))):
            zeroed = tree_map_only(torch.Tensor, zeros_for_numbers, content)
            save_state(zeroed, folder / f"{part}.safetensors")


def zeros_for_numbers(tensor):
    """Whole numbers stay: they are counters, indices and the states of generators."""
    return torch.zeros_like(tensor) if tensor.is_floating_point() else tensor


def anonymous(member):
    return None if "__pycache__" in member.name else member.replace(uname="", gname="", deep=False)


if __name__ == "__main__":
    target = Path(__file__).resolve().with_name(f"{FORMAT}.tar.xz")
    assert not target.exists(), "a released format is never written again"
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as data:
        os.chdir(project)
        write_built_in(Path(data))
        write_function_study()
        write_forked_studies()
        write_own_code_studies()
        write_study()
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=anonymous)

"""Trials read the project as it stood, and touch neither it nor each other."""

import os
import sys
from pathlib import Path

import pytest

from raysearch._space.loading import load_space
from raysearch._study.trial_files import TrialFiles
from raysearch._worker.workdir import project
from raysearch._worker.workdir.working_folder import WorkingFolder
from scripts import exported, write
from support import drive

GRID = "steps: 1\nsearch: {sampler: grid}\nparams: {x: {choice: [1, 2, 3]}}\n"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")


def put(name, content="old"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content)


def saved(study, number):
    files = study.path / f"trials/trial-{number:04d}/files"
    return {str(f.relative_to(files)): f.read_text() for f in files.rglob("*") if f.is_file()}


def test_what_a_trial_writes_is_its_own_and_the_project_is_untouched():
    for name in ("checkpoints/best.pt", "notes.txt", "../results/log.txt", "../data/a", "gone"):
        put(name)
    script = """set -e; [ ! -e new ]; [ "$(cat notes.txt checkpoints/best.pt ../data/a)" = oldoldold ]
    echo "loss: $1"; printf $1 > checkpoints/best.pt; printf $1 >> notes.txt; rm gone
    mkdir new; printf $1 > new/file; printf $1 > ../results/log.txt
    printf $1 > copied; cp copied "$2"; ln -s best.pt checkpoints/last.pt"""
    study = drive(source=write(script, GRID), slots=2)
    for trial in study.trials:
        x = str(trial.params["x"])
        names = ["checkpoints/best.pt", "checkpoints/last.pt", "new/file", "copied"]
        names += ["_parent/results/log.txt"]
        assert saved(study, trial.number) == dict.fromkeys(names, x) | {"notes.txt": f"old{x}"}
    for name in ("checkpoints/best.pt", "notes.txt", "../results/log.txt", "gone"):
        assert Path(name).read_text() == "old"
    assert not Path("new").exists()


def test_a_run_uses_the_code_as_it_stood_at_its_start():
    put("train.py", "import sys, lib.offset; print('loss:', lib.offset.value + int(sys.argv[1]))")
    put("lib/offset.py", "value = 10")
    command = f"[{sys.executable}, '{Path('train.py').resolve()}', '${{params.x}}']"

    def edit(trial):
        if trial.reports:
            put("lib/offset.py", "value = 500")

    study = drive(source=write("", GRID, command), watcher=edit)
    assert sorted(trial.score for trial in study.trials) == [11, 12, 13]


def test_a_model_that_was_there_before_is_no_trials():
    put("best.pt")
    study = drive(source=write("echo loss: 1; cp -p best.pt model.pt", GRID))
    assert exported(study)["model"] is None


def test_other_work_may_change_its_large_files_meanwhile(monkeypatch):
    monkeypatch.setattr(project, "_SMALL_BYTES", 1000)
    others = ["nohup.out", "thesis/figure.bin"]
    for name in others:
        put(name, "x" * 2000)

    def watcher(trial):
        for name in others if trial.reports else ():
            put(name)

    study = drive(source=write('echo "loss: $1"', GRID), watcher=watcher)
    assert [trial.state for trial in study.trials] == ["complete"] * 3


def test_a_shared_folder_is_common_and_not_exported():
    script = """echo $1 >> cache/deep/seen; echo "loss: $(wc -l < cache/deep/seen)"; echo a > cache/own"""
    study = drive(source=write(script, GRID + "shares: [cache/deep]"))
    assert [trial.score for trial in study.trials] == [1, 2, 3]
    assert saved(study, 0) == {"cache/own": "a\n"}
    assert len(Path("cache/deep/seen").read_text().split()) == 3


def test_a_folder_names_the_files_that_are_the_trials_own(tmp_path):
    put("notes.txt")
    write("", GRID + "shares: [cache]")
    (tmp_path / "work").mkdir()
    copy = project.take_copy(load_space("run.yml").settings, Path.cwd(), tmp_path / "work")
    folder = WorkingFolder(copy, TrialFiles(tmp_path / "study/trials/trial-0000"))
    folder.lay_out()
    names = {folder.path / "a/b": "a/b", folder.path.parent / "c": "_parent/c"}
    names[folder.files / "d"] = "d"
    for path in [*names, folder.path / "cache/common"]:
        put(path)
    folder.sync()
    assert {Path(path): str(folder.name_of(path)) for path in folder.written()} == names
    assert folder.name_of(str(folder.path / "cache/common")) is None
    assert folder.name_of(str(Path("notes.txt").resolve())) is None


def test_a_downloaded_data_set_is_kept_once_and_apart(caplog):
    script = """import os, torch
def train(config):
    for name in ("scans/train", "scans/test", "run/picture", "archive"):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w") as file:
            file.write("x" * 2**20)
    open("archive").close()
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    with open("run/late", "w") as file:
        file.write("late")
    return 1"""
    put("train.py", script)
    put("run.yml", f"trainable: train.py:train\n{GRID}")
    study = drive(source="run.yml")
    assert {*saved(study, 2)} == {"run/picture", "run/late"}
    for name in ("scans/train", "scans/test", "archive"):
        downloads = [file.stat().st_ino for file in study.path.glob(f"downloads/*/{name}")]
        assert (len(downloads), len(set(downloads))) == (3, 1)
    assert caplog.text.count("Add `shares: [") == 1


def test_a_model_that_is_saved_and_loaded_before_the_only_report_is_no_data_set():
    script = """import os
os.mkdir("fit")
with open("fit/forest", "wb") as file:
    file.write(os.urandom(2**20))
open("fit/forest", "rb").close()
print("loss: 1")"""
    put("train.py", script)
    study = drive(source=write("", "steps: 1\nparams: {x: 1}", f"[{sys.executable}, train.py]"))
    assert exported(study)["model"] == "files/fit/forest"
    assert not (study.path / "downloads").exists()


def test_an_export_keeps_modes_and_links_and_leaves_out_a_dangling_one():
    script = """echo loss: 1; cd "$2"; echo a > private; chmod 600 private
    ln -s nowhere dangling; ln -s loop loop; ln -s "$2/private" link; mkfifo pipe"""
    exported(drive(source=write(script, GRID)))
    Path("out").rename("gone")
    assert sorted(os.listdir("model/files")) == ["link", "private"]  # noqa: PTH208
    assert Path("model/files/link").stat().st_mode & 0o777 == 0o600

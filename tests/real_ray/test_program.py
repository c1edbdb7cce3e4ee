"""Real studies of a program: one whose reader goes away, and one that is steered and killed."""

import os
import stat
import subprocess
from pathlib import Path

import optuna

import raysearch
from support import RAYSEARCH, cli, wait_for

NO_TORCH = """import pathlib
pathlib.Path(__file__).with_name("imported").touch()
raise ImportError("a program's study must not import torch")
"""
SPACE = """command: [sh, run.sh, '${params.x}']
steps: 2
budget: {trials: 4}
params: {x: {uniform: [1, 2], default: 2}}
"""


def test_it_outlives_its_reader_stays_private_and_needs_no_torch(tmp_path):
    for name in ("trap", "project"):
        (tmp_path / name).mkdir()
    (tmp_path / "trap/torch.py").write_text(NO_TORCH)
    (tmp_path / "project/run.sh").write_text('echo "loss: 3$1"; echo "loss: $1"')
    (tmp_path / "project/space.yml").write_text(SPACE)
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "trap")}, "cwd": tmp_path}
    command = [*RAYSEARCH, "tune", "project/space.yml", "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        line = next(line for line in process.stdout if "its token" in line)
        token = Path(line.strip().removesuffix(")").rpartition(" ")[2])
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (token, token.parent)]
        process.stdout.close()
        assert process.wait(400) == 0
    assert modes == [0o600, 0o700]
    study = raysearch.load(tmp_path / "out")
    assert len(study.trials) == 4
    assert study.best.score == min(trial.params["x"] for trial in study.trials)
    assert not (tmp_path / "trap/imported").exists()


def test_requests_take_effect_during_a_study_and_outlive_a_kill(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (hold := tmp_path / "hold").touch()
    script = 'echo "loss: 3$1"; echo "loss: 2$1"; while [ -e "$HOLD" ]; do sleep 0.1; done; echo "loss: $1"'
    (tmp_path / "project/run.sh").write_text(script)
    (tmp_path / "project/space.yml").write_text(SPACE.replace("steps: 2", "steps: 3"))
    monkeypatch.setenv("HOLD", str(hold))
    monkeypatch.chdir(tmp_path)
    tune = [*RAYSEARCH, "tune", "project/space.yml", "--out", "out", "resources.max_concurrent=1"]
    tune += ["search.early_stopping=false"]

    def trials():
        found = raysearch.load("out").trials if Path("out/study.json").exists() else []
        return [(trial.params["x"], trial.state, trial.steps) for trial in found]

    def ask(*words):
        cli(*words).check_returncode()

    with subprocess.Popen(tune, stdout=subprocess.DEVNULL) as driver:
        try:
            wait_for(lambda: trials() == [(2, "running", 2)])
            ask("add", "out", "x=1.25")
            ask("add", "out", "x=1.5")
            wait_for(lambda: "x=1.5" in Path("out/raysearch.log").read_text(), 60)
            ask("stop", "out", "--trial", "0")
            wait_for(lambda: trials() == [(2, "pruned", 2), (1.25, "running", 2)])
        finally:
            driver.kill()
    with subprocess.Popen(tune, stdout=subprocess.DEVNULL) as driver:
        try:
            wait_for(
                lambda: (
                    "Ray dashboard" in Path("out/raysearch.log").read_text().split("Resuming")[-1]
                    and trials()[1] == (1.25, "running", 2)
                )
            )
            stored = optuna.load_study(study_name="raysearch", storage="sqlite:///out/optuna.db")
            stored.enqueue_trial({"x": 1.75})
            ask("add", "out", "budget.trials=6")
            wait_for(lambda: "x=1.75" in Path("out/raysearch.log").read_text(), 60)
            hold.unlink()
            assert driver.wait(400) == 0
        finally:
            driver.kill()
    assert trials()[:4] == [(2, "pruned", 2), *[(x, "complete", 3) for x in (1.25, 1.5, 1.75)]]
    assert len(trials()) == 6

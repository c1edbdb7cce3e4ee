"""One real study of a program, whose reader goes away and whose processes must not load torch."""

import os
import stat
import subprocess
from pathlib import Path

import raysearch
from support import RAYSEARCH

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

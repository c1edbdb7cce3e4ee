"""Two real studies side by side. One's disk fills, and the other's driver is killed as it writes.

The second then goes on while MLflow's database is being read, and meets trials that take a worker
with them.
"""

import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import chdir, closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient

from raysearch import Study
from raysearch._space.loading import load_space
from raysearch._study.results.study import read_study
from support import (
    RAYSEARCH,
    TOY,
    assert_unbroken,
    cli,
    drive,
    living,
    most_redone,
    on_small_disk,
    steps_made,
    wait_for,
)

# Torch splits a sum of over 32,768 values between threads, whose number would then show in a curve.
WIDE = ["params.width=30000", "resources.max_concurrent=1", "resources.max_silence=1h"]
TUNE = ["tune", "line.yml", "--out", "out", *WIDE, "budget.trials=4", "params.fault_at=3"]
TUNE += ["params.fault={choice: [none, hang, cuda], default: none}"]
TUNE += ["search.try_first=[{fault: hang}, {fault: cuda}, {schedule.base_lr: 0.1}]"]
IMPATIENT = ["resources.max_silence=30s", "resources.max_concurrent=2"]
FILLS = [*WIDE, "checkpoints.keep=all"]


def start(command, folder):
    with (folder / "output.txt").open("w") as output:
        return psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    killed, full = (
        Path(shutil.copytree(TOY, tmp_path_factory.mktemp(name) / "project"))
        for name in ("killed", "full")
    )
    run = SimpleNamespace(killed=killed, full=full, full_status=None)
    for name in ("hold-9", "steps.log"):
        (killed / name).touch()
    started = [driver := start([*RAYSEARCH, *TUNE], killed)]
    try:
        keep = ["sh", "-c", '"$@"; status=$?; cp -r disk/out out; exit $status', "sh"]
        tune = [*keep, *RAYSEARCH, "tune", "line.yml", "--out", "disk/out", *FILLS]
        try:
            started.append(start(on_small_disk(full / "disk", "2500k", tune), full))
            run.full_status = started[-1].wait(400)
        except pytest.skip.Exception as skip:
            run.full_status = skip
        wait_for(lambda: (killed / "held").exists() or driver.poll() is not None)
        assert driver.poll() is None, (killed / "output.txt").read_text()
        run.second = cli(*TUNE, cwd=killed)

        run.family = driver.children(recursive=True)
        (killed / "hold-9").rename(killed / "hold-17")
        (killed / "held").unlink()
        while not any(killed.glob("out/trials/*/.staging/*")) and not (killed / "held").exists():
            time.sleep(0.0005)
        driver.kill()
        wait_for(lambda: not living(run.family), 120)
        run.scratch = Path(re.search(r"cat (\S+)\)", (killed / "output.txt").read_text())[1]).parent
        run.cut = read_study(killed / "out")

        (killed / "hold-17").unlink()
        with closing(sqlite3.connect(killed / "out/mlflow.db", timeout=60)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM runs").fetchall()
            started.append(driver := start([*RAYSEARCH, *TUNE, *IMPATIENT], killed))
            wait_for(lambda: read_study(killed / "out").best or driver.poll() is not None)
        status, run.output = driver.wait(400), (killed / "output.txt").read_text()
        assert status == 0, run.output
    finally:
        for process in living(started):
            for each in [*process.children(), process]:
                each.terminate()
    run.study = read_study(killed / "out")
    return run


def test_a_second_tune_is_refused_before_anything_else(run):
    assert (run.second.returncode, run.second.stdout) == (2, "")
    assert "Another raysearch is running" in run.second.stderr


def test_nothing_outlives_a_killed_driver(run):
    assert len(run.family) > 5
    assert not living(run.family)
    wait_for(lambda: not run.scratch.exists(), 10)


def test_the_same_command_finishes_the_exact_budget_and_repeats_one_interval_at_most(run):
    assert [(t.state, t.steps >= 8) for t in run.cut.trials] == [("paused", True)]
    assert len(run.study.trials) == 4
    assert most_redone(steps_made(run.killed)) <= 2
    space = load_space(run.killed / "line.yml", TUNE[4:])
    assert_unbroken(run.study, space, MlflowClient(run.study.tracking_uri))


def test_nothing_stays_running(run):
    assert all(trial.state.is_finished() for trial in Study(run.study).to_optuna().trials)
    runs = MlflowClient(run.study.tracking_uri).search_runs(["1"])
    assert len(runs) == 5
    assert "RUNNING" not in {each.info.status for each in runs}


def test_a_hung_trial_ends_alone_and_shows_where_it_was(run):
    hung = run.study.trials[1]
    assert (hung.state, hung.steps) == ("failed", 2)
    assert re.match(r"it hung: no progress in \d+s after step 3", hung.error)
    assert "time.sleep(1e6)" in (run.killed / "out/trials/trial-0001/output.txt").read_text()
    sound = [trial for trial in run.study.trials if trial.params["fault"] == "none"]
    assert {trial.state for trial in sound} <= {"complete", "pruned"}


def test_a_worker_whose_cuda_context_may_be_spoilt_trains_no_more(run):
    spoilt = run.study.records[2]
    assert "CUDA error" in spoilt.error
    later = [r for t in run.study.records for r in t.reports if r.time > spoilt.reports[0].time]
    assert later
    assert spoilt.reports[0].metrics["pid"] not in {report.metrics["pid"] for report in later}


def test_a_full_disk_is_a_clear_stop_and_the_study_resumes_elsewhere(run):
    if isinstance(run.full_status, BaseException):
        raise run.full_status
    output = (run.full / "output.txt").read_text()
    assert run.full_status == 1, output
    assert re.search(r"Error: The disk of \S+/disk/out is full", output)
    assert "Traceback" not in output
    with chdir(run.full):
        before = read_study("out").records[0].reports
        study = drive(*FILLS)
        assert before and study.records[0].reports[: len(before)] == before
        assert_unbroken(study, load_space("line.yml"))

"""Signals, kills and full disks, in real processes but without Ray, so at many more moments."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from raysearch import Study
from raysearch._space.loading import load_space
from raysearch._study.results.study import read_study
from raysearch._terminal import progress
from support import (
    ROOT,
    assert_unbroken,
    cli,
    contents,
    curves,
    drive,
    driver_of,
    living,
    on_small_disk,
    reports_of,
    runner_for,
    segment_of,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("toy")

STUDY = ("budget.trials=3", "steps=6", "search.sampler=random")


def results(study):
    return [(t.params, t.state, t.steps, t.score, t.checkpoint.read_bytes()) for t in study.trials]


@pytest.mark.parametrize("stop_at", [1, 23, 37, 40])
def test_a_trial_that_saves_between_reports_goes_on_as_if_unbroken(stop_at):
    space = load_space("line.yml", ["steps=180", "report_every=20"])
    params = {"noise": 0.5}
    whole = reports_of(runner_for(space), params, 40)
    assert "averaged/loss" in whole[-1].report.curves

    *reported, saved = runner_for(space, lambda step: step == stop_at).run(segment_of(params, 40))
    assert saved.step == stop_at
    made = []
    resume = {"start": 20 * len(reported), "checkpoint": saved.checkpoint}
    rest = reported + reports_of(runner_for(space, made.append), params, 40, **resume)
    assert made == list(range(stop_at + 1, 41))
    assert curves(r.report for r in rest) == curves(r.report for r in whole)
    assert contents(rest[-1].checkpoint) == contents(whole[-1].checkpoint)


def test_progress_says_what_is_awaited_and_shows_a_resumed_trial_where_it_saved(
    monkeypatch, caplog
):
    drive(*STUDY, reports=1)
    driver = driver_of(*STUDY)
    monkeypatch.setattr(progress, "_QUIET_S", -1)
    with caplog.at_level("INFO", "raysearch"), progress.Progress(driver) as shown:
        (trial,) = driver.store.trials.values()
        driver.store.save(replace(trial, state="running", saved=trial.step + 1))
        shown.update({}, has_workers=False)
        shown.update({}, has_workers=True)
    starting, waiting, training = caplog.messages[-3:]
    assert "Starting Ray" in starting and "first worker" in waiting
    assert training.startswith(f"trial-0000 at step {trial.step + 1} ")


KILLED_AT_WRITES = f"""
import os, pathlib, random, signal, support, torch._dynamo

def count(*_):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)

def counted(call):
    return lambda *args, **options: (count(), call(*args, **options), count())[1]

os.fsync, pathlib.Path.replace = counted(os.fsync), counted(pathlib.Path.replace)
left = 0
support.drive(*{STUDY}, reports=1)  # for the imports
os.rename("out", "warm")
rng, kills = random.Random(0), 0
while True:
    left = rng.randint(1, 64)  # a resumed study needs about 42 to record a report
    if not os.fork():
        support.drive(*{STUDY})
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        break
    kills += 1
print(kills)
raise SystemExit(status)
"""


def test_a_kill_at_any_write_changes_nothing(toy):
    whole = results(drive(*STUDY))
    shutil.rmtree("out")
    result = cli("-c", KILLED_AT_WRITES, python=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[-1]) > 10
    study = read_study("out")
    assert results(study) == whole
    assert all(trial.state.is_finished() for trial in Study(study).to_optuna().trials)


GROWING_DISK = f"""
import os, pathlib, shutil, subprocess, raysearch, support
from raysearch._study.disk import stopping_if_full

os.chdir("disk")
for kilobytes in range(8, 2000, 8):
    subprocess.run(["mount", "-o", f"remount,size={{kilobytes}}k", "."], check=True)
    try:
        with stopping_if_full(pathlib.Path()):
            support.drive(*{STUDY}, source="../line.yml")
        break
    except raysearch.StudyError as error:
        print(type(error.__cause__).__name__, error)
shutil.copytree("out", "../out")
"""


def test_wherever_the_disk_fills_the_study_stops_and_goes_on(toy):
    whole = results(drive(*STUDY))
    shutil.rmtree("out")
    command = on_small_disk(toy / "disk", "8k", [sys.executable, "-c", GROWING_DISK])
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    stops = [line for line in result.stdout.splitlines() if line != "evaluating"]
    assert all("is full. All that was recorded is safe" in line for line in stops)
    assert len(stops) > 10
    assert results(read_study("out")) == whole
    assert_unbroken(read_study("out"), load_space("line.yml", STUDY))


SIGNALLED = """
import os, pathlib, subprocess, sys, time
from raysearch._base.reaper import marks, reaped
from raysearch._base.signals import deferred, handle_for_a_command

handle_for_a_command()
(scratch := pathlib.Path("scratch").resolve()).mkdir()
with reaped(scratch), deferred() as signalled:
    subprocess.run(["sh", "-c", "setsid sleep 600 >/dev/null & echo $!"], env=os.environ | marks(scratch))
    while not signalled():
        time.sleep(0.01)
    print("saving", flush=True)
    time.sleep(600)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_waits_and_the_second_ends_everything(number):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", SIGNALLED], **pipes) as process:
        try:
            orphan = psutil.Process(int(process.stdout.readline()))
            process.send_signal(number)
            assert process.stdout.readline() == "saving\n"
            assert living([orphan])
            process.send_signal(number)
            assert process.wait(60) == 130
            assert "The same command again resumes" in process.stdout.readline()
        finally:
            process.kill()
    wait_for(lambda: not living([orphan]) and not Path("scratch").exists(), 60)

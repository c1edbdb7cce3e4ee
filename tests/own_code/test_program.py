"""Real programs, run by the real driver."""

import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import raysearch
from raysearch._space.loading import load_space
from raysearch._terminal.finalists import confirmation
from raysearch._worker.messages import Completed, Waiting
from raysearch._worker.output import OutputFile
from scripts import write
from support import cli, drive, runner_for, segment_of, wait_for

pytestmark = pytest.mark.usefixtures("toy")


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_weak_trial_is_stopped_with_all_its_processes_and_never_paused():
    script = """sleep 100 & echo $! > "$2/child"; echo "$1" >> common/starts
    echo "loss: $1"; echo "loss: $1"; [ "$1" -gt 5 ] && sleep 10
    for i in 3 4; do echo "loss: $1"; done; sleep 0.05; echo saved > "$2/model"
    """
    points = "{x: 3}, {x: 8}, {x: 9}, {x: 2}"
    keys = f"steps: 4\nshares: [common]\nbudget: {{trials: 5}}\nsearch: {{try_first: [{points}]}}\n"
    source, states = write(script, keys + "params: {x: {randint: [1, 9], default: 5}}"), set()
    study = drive(source=source, watcher=lambda trial: states.add(trial.state))
    assert [(t.state, t.steps) for t in raysearch.load("out").trials] == [
        *[("complete", 4)] * 2,
        *[("pruned", 2)] * 2,
        ("complete", 4),
    ]
    assert "paused" not in states
    assert (study.path / "trials/trial-0004/files/model").exists()
    assert (study.path / "trials/trial-0002/output.txt").read_text().count("loss: 8\n") == 2
    children = [file.read_text() for file in study.path.glob("trials/*/files/child")]
    assert len(children) == 5
    wait_for(lambda: all(map(gone, children)), 10)
    drive("budget.trials=6", "params.x.randint=[1, 1]", source=source)
    assert Path("common/starts").read_text().split() == [*"538921"]  # none ran twice


def test_the_group_ends_when_its_owner_is_killed():
    owner = (
        "import os, sys, time; from raysearch._worker.program.process import ProcessGroup\n"
        "from raysearch._worker.events import EventStream\n"
        "words = ['sh', '-c', 'sleep 100 & echo $!; wait']\n"
        "ProcessGroup(words, '.', os.environ, sys.stdout, EventStream({}))\n"
        "time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-u", "-c", owner], stdout=subprocess.PIPE) as process:
        grandchild = process.stdout.readline()
        assert not gone(grandchild)
        for victim in (*psutil.Process(process.pid).children(), process):  # as Ray does
            victim.kill()
    wait_for(lambda: gone(grandchild), 10)


def test_a_program_that_never_prints_the_metric_ends_the_study_at_once():
    source = write(
        "echo starting; echo 'val_loss: 0.3'", "steps: 4\nparams: {x: {uniform: [0, 1]}}"
    )
    with pytest.raises(raysearch.StudyError) as error:
        drive(source=source)
    for part in ("trial-0000 failed", "`loss: 0.3`", "Did you mean 'val_loss'", "\n  starting\n"):
        assert part in str(error.value)
    assert len(raysearch.load("out").trials) == 1


def test_the_ways_in_which_a_program_ends(caplog):
    ways = [
        ("echo loss=1; echo loss=2", "complete", 2, "ended after 2 of its 4 steps"),
        ("echo loss=1; echo oops >&2; exit 3", "failed", 1, "exited with status 3: oops"),
        ("echo loss=1; kill -9 $$", "failed", 1, "ended by a signal"),
        ("echo loss=1; echo loss=nan", "diverged", 1, "loss was nan at step 2"),
        ("for i in 1 2 3 4; do echo loss=$i; done; exit 1", "failed", 4, "exited with status 1"),
        ("while :; do echo loss=1; sleep 0.01; done", "complete", 4, "It was cut short"),
    ]
    script = f"case $1 in {''.join(f'{x}) {way[0]};; ' for x, way in enumerate(ways))} esac"
    search = "search: {sampler: grid, early_stopping: false}"
    drive(
        source=write(script, f"steps: 4\n{search}\nparams: {{x: {{randint: [0, 5], default: 0}}}}")
    )
    assert [t.params["x"] for t in raysearch.load("out").trials if t.cut_short] == [5]
    trials = sorted(raysearch.load("out").trials, key=lambda trial: trial.params["x"])
    for trial, (_, state, steps, said) in zip(trials, ways, strict=True):
        assert (trial.state, trial.steps) == (state, steps)
        assert said in (trial.error or caplog.text)


def test_with_no_steps_it_runs_to_its_end_and_thinning_keeps_its_best():
    script = "seq 300 | awk '{print \"loss:\", ($1 - 251) ^ 2}'"
    space = load_space(write(script, "params: {x: 1}"))
    with closing(runner_for(space)) as runner:
        *results, end = runner.run(segment_of({"x": 1}, space.steps))
    reports = [result.report for result in results if hasattr(result, "report")]
    assert end == Completed()
    assert len(reports) < 100
    assert min((r.metrics["loss"], r.step) for r in reports) == (0, 251)
    points = [step for r in reports for step, _ in (*r.curves.get("loss", ()), (r.step, 0))]
    assert points == [*range(1, 301)]


def test_a_value_that_names_a_folder_reaches_the_program_as_written():
    Path("mnist").mkdir()
    assert load_space(write("", "params: {x: 1, data: mnist}")).defaults["data"] == "mnist"


def test_only_code_that_is_given_the_seed_is_confirmed():
    keys = "steps: 1\nbudget: {trials: 2}\nsearch: {confirm: 2}\nparams: {x: {randint: [1, 2], default: 2}}"
    source = write('echo "loss: $1.$2"', keys, "sh run.sh ${params.x} 0")
    assert "not given the seed" in load_space(source).notices[0]
    study = drive(source=source)
    assert not study.confirmations
    assert "not given the seed" in confirmation(study)
    Path("out").rename("unseeded")
    study = drive("command=sh run.sh ${params.x} ${seed}", source=source)
    assert [run.score for run in study.confirmations] == [2.2, 1.2, 2.4, 1.4]


def test_output_is_written_once_under_the_command_and_before_the_program_ends(monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    script = r"""echo loss=2; echo loss=1; printf '\r1%%\r2%%\n\303'; sleep 0.1; printf '\251 CLUE'; sleep 100"""
    space = load_space(write(script, command="[sh, run.sh, 'a b', '${envvar:API_KEY}', '${args}']"))
    with closing(runner_for(space)) as runner:
        segment = segment_of({"x": 1}, 1)
        assert [*runner.run(segment)][-1] == Waiting()
        wait_for(lambda: "CLUE" in segment.files.output.read_text(), 10)
    lines = ["$ sh run.sh 'a b' $API_KEY --x=1", "loss=2", "loss=1", "2%", "é CLUE"]
    assert segment.files.output.read_text().splitlines() == lines


def test_a_progress_bar_costs_neither_memory_nor_disk(tmp_path):
    with OutputFile(tmp_path / "output.txt") as output:
        tracemalloc.start()
        for percent in range(300):
            output.write(f"\r{percent} {'#' * 60}" * 1000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**20  # of 19 MB
    assert len(kept := (tmp_path / "output.txt").read_text()) < 1000
    assert kept.endswith(f"299 {'#' * 60}\n")


@pytest.mark.parametrize("code", ["command: [sh, run.sh]", "trainable: plain.py:train"])
def test_a_study_and_its_export_import_no_torch(code):
    Path("run.sh").write_text("echo loss=1; echo weights > model.pt")
    Path("plain.py").write_text("import raysearch\ndef train(): raysearch.report({'loss': 1}, [1])")
    Path("run.yml").write_text(f"{code}\nsteps: 1\nbudget: {{trials: 1}}\nparams: {{x: 1}}")
    script = (
        "import sys, pathlib, support; from raysearch._export.commands import run_export\n"
        "run_export(support.drive(source='run.yml'), None, pathlib.Path('model'))\n"
        "assert 'torch' not in sys.modules"
    )
    result = cli("-c", script, python=True)
    assert result.returncode == 0, result.stderr
    assert "The model is" in result.stdout

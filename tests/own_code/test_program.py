"""Real programs, run by the real driver."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import raysearch
from raysearch._space.macros import command_line
from raysearch._space.space import load_space
from raysearch._terminal.summary import confirmation
from raysearch._worker.lines import Lines
from raysearch._worker.messages import Segment
from raysearch._worker.reading import Unreadable
from support import drive, runner_for, wait_for

pytestmark = pytest.mark.usefixtures("toy")


def write(
    script, keys="steps: 4\nparams: {x: 1}", command="[sh, run.sh, ${params.x}, ${trial_dir}]"
):
    Path("run.sh").write_text(script)
    Path("run.yml").write_text(f"command: {command}\n{keys}")
    return "run.yml"


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_weak_trial_is_stopped_with_all_its_processes_and_never_paused():
    script = """sleep 100 & echo $! > "$2/child"; echo "$1" >> starts
    echo "loss: $1"; echo "loss: $1"; [ "$1" -gt 5 ] && sleep 10
    for i in 3 4; do echo "loss: $1"; done; sleep 0.05; echo saved > "$2/model"
    """
    points = "{x: 3}, {x: 8}, {x: 9}, {x: 2}"
    keys = f"steps: 4\nbudget: {{trials: 5}}\nsearch: {{try_first: [{points}]}}\n"
    source, states = write(script, keys + "params: {x: {randint: [1, 9], default: 5}}"), set()
    study = drive(source=source, watcher=lambda trial: states.add(trial.state))
    assert [(t.state, t.steps) for t in raysearch.load("out").trials] == [
        *[("complete", 4)] * 2,
        *[("pruned", 2)] * 2,
        ("complete", 4),
    ]
    assert "paused" not in states
    assert (study.path / "trials/trial-0004/files/model").exists()
    assert (study.path / "trials/trial-0002/output.txt").read_text() == "loss: 8\n" * 2
    children = [file.read_text() for file in study.path.glob("trials/*/files/child")]
    assert len(children) == 5
    wait_for(lambda: all(map(gone, children)), 10)
    drive("budget.trials=6", "params.x.randint=[1, 1]", source=source)
    assert Path("starts").read_text().split() == [*"538921"]  # none ran twice


def test_the_group_ends_when_its_owner_is_killed():
    owner = (
        "import os, time; from raysearch._worker.process import ProcessGroup\n"
        "group = ProcessGroup(['sh', '-c', 'sleep 100 & echo $!; wait'], '.', os.environ)\n"
        "print(next(group.lines())[1], flush=True); time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", owner], stdout=subprocess.PIPE) as process:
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
        ("for i in 1 2 3 4; do echo loss=$i; done; exit 1", "complete", 4, "After its last"),
        ("while :; do echo loss=1; sleep 0.01; done", "complete", 4, "more reports than `steps`"),
    ]
    script = f"case $1 in {''.join(f'{x}) {way[0]};; ' for x, way in enumerate(ways))} esac"
    search = "search: {sampler: grid, early_stopping: false}"
    drive(
        source=write(script, f"steps: 4\n{search}\nparams: {{x: {{randint: [0, 5], default: 0}}}}")
    )
    trials = sorted(raysearch.load("out").trials, key=lambda trial: trial.params["x"])
    for trial, (_, state, steps, said) in zip(trials, ways, strict=True):
        assert (trial.state, trial.steps) == (state, steps)
        assert said in (trial.error or caplog.text)


def test_with_no_steps_it_runs_to_its_end_and_thinning_keeps_its_best():
    script = "seq 300 | awk '{print \"loss:\", ($1 - 251) ^ 2}'"
    space = load_space(write(script, "params: {x: 1}"))
    segment = Segment(trial="t", params={"x": 1}, seed=0, stop=space.steps)
    *outcomes, end = runner_for(space).run(segment)
    reports = [outcome.report for outcome in outcomes]
    assert end.ended
    assert len(reports) < 100
    assert min((r.metrics["loss"], r.step) for r in reports) == (0, 251)
    points = [step for r in reports for step, _ in (*r.curves.get("loss", ()), (r.step, 0))]
    assert points == [*range(1, 301)]


def test_files_travel_when_the_study_is_on_another_machine(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    space = load_space(
        write('echo loss=1; mkdir "$2/a"; echo "[$CUDA_VISIBLE_DEVICES]" > "$2/a/b"')
    )
    segment = Segment(trial="t", params={"x": 1}, seed=0, stop=4, folder="/nowhere")
    assert [*runner_for(space).run(segment)][-1].files == {"a/b": b"[]\n"}  # a CPU slot has no GPU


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


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], ["--a.b=0.1", "--on=False", "--text=x; $(y) '${seed}"]),
        (["${args_hydra}"], ["a.b=0.1", "on=false", "text='x; $(y) \\'${seed}'"]),
        (["${args_no_boolean_flags}"], ["--a.b=0.1", "--text=x; $(y) '${seed}"]),
        (
            ["-r", "${params.a.b}", "s=${seed}", "${hydra.job}"],
            ["-r", "0.1", "s=7", "${hydra.job}"],
        ),
        (["${args_json_file}"], ["params.json"]),
    ],
)
def test_parameters_as_words(words, expected):
    params = {"a": {"b": 0.1}, "on": False, "text": "x; $(y) '${seed}"}
    assert (
        command_line(["run", *words], params, {"seed": 7, "trial_dir": "."}, False)[1:] == expected
    )
    if expected == ["params.json"]:
        assert json.loads(Path("params.json").read_text()) == params


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epoch 3: loss: 0.3, acc=91.5%", {"loss": 0.3, "acc": 91.5}),
        (
            "[INFO] val_loss=9 train/loss=8 Loss = 1.5e-3.\r\n",
            {"val_loss": 9, "train/loss": 8, "loss": 0.0015},
        ),
        ('{"loss": 0.3, "val": {"acc": 1}, "name": "x"}', {"loss": 0.3, "val.acc": 1}),
        ("{'loss': tensor(-0.3000, grad_fn=<Mean>)}", {"loss": -0.3}),
        ("\r 1% loss=9\r100% \x1b[32mloss\x1b[0m=2\n", {"loss": 2}),
        ("best loss: 1 loss: 2", {"loss": 2}),
        ("loss: 0,3", None),
        ("loss: 1,234.5", None),
        ("loss: information", None),
        ("mean_loss: 3", None),
    ],
)
def test_a_line_is_read(line, expected):
    reading = Lines("loss", None).read(line)[1]
    assert (reading and reading.metrics) == expected


def test_two_kinds_of_the_metric_are_never_mixed():
    line = "train loss: 1  val loss: 2"
    with pytest.raises(Unreadable, match="both 'train loss' and 'val loss'"):
        Lines("loss", None).read(line)
    assert Lines("val loss", None).read(line)[1].metrics == {"val loss": 2}
    pattern = r"(?P<train>\d) +val loss: (\d)"
    assert Lines("loss", pattern).read(line)[1].metrics == {"train": 1, "loss": 2}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("command=[pyhton, run.sh]", "there is no program 'pyhton'"),
        ("command=[line.py]", r"Write \[python, line.py\]"),
        ("command=python lin.py", "Did you mean 'line.py'"),
        ("command=sh run.sh | tee log", "there is no shell"),
        ("command=sh run.sh ${sed}", "Did you mean 'seed'"),
        ("command=sh run.sh ${params.y}", "not every trial has params.y"),
        ("command=sh run.sh -${args}", "a word of its own"),
        ("pattern=loss", "needs a group"),
        ("pattern=(", "not a regular expression"),
        ("trainable=adagan", "either `trainable`"),
        ("budget.trainings=4", "no known length"),
        ("params.n=${steps}", "`steps` is not given"),
        ("params.schedule={base_lr: 1, policy: cosin}", "Did you mean 'cosine'"),
    ],
)
def test_bad_input(override, message):
    with pytest.raises(raysearch.InputError, match=message):
        load_space(write("", "params: {x: 1}"), [override])

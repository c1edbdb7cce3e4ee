"""`evaluate`: another command scores the models that a program saves."""

import json
from pathlib import Path

import pytest

import raysearch
from raysearch._commands.check import run_check
from raysearch._export.commands import run_evaluate
from raysearch._space.loading import load_space
from scripts import exported
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

TRAIN = """import argparse, json
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=int)
parser.add_argument("--resume")
args = parser.parse_args()
print("lambda: 10.0")
for epoch in range(json.load(open(args.resume))["epoch"] if args.resume else 0, 4):
    for batch in (1, 2):
        print(f"epoch {epoch} iter {batch} error: {epoch + batch}.0")
    json.dump({"epoch": epoch + 1, "error": args.x + (4, 3, 1, 2)[epoch]}, open("g.pkl", "w"))
"""
SCORE = """import json, sys
model = json.load(open(sys.argv[1]))
assert model == json.load(open("g.pkl")) and model["epoch"] == int(sys.argv[2])
open("samples.bin", "wb").write(bytes(100))
print("error:", model["error"] + 100 * ("--test" in sys.argv), "size:", model["epoch"])
"""
EVALUATE = "[python, score.py, '${checkpoint}', '${step}']"


def space(keys="budget: {trials: 1}", evaluate=EVALUATE, train=TRAIN, command="[python, train.py]"):
    Path("train.py").write_text(train)
    Path("score.py").write_text(SCORE)
    params = "params: {x: {randint: [1, 9], default: 5}}"
    text = f"command: {command}\nevaluate: {evaluate}\nmetric: error\nmode: min\nsteps: 4\n{params}"
    Path("run.yml").write_text(f"{text}\n{keys}")
    return "run.yml"


def curve(study, number=0):
    return {report.step: report.metrics["error"] for report in study.records[number].reports}


def test_each_saving_is_scored_and_the_trainings_own_numbers_are_curves(capfd):
    study = drive(source=space())
    assert curve(study) == {1: 9, 2: 8, 3: 6, 4: 7}
    assert study.records[0].reports[1].curves == {"train/error": [(2, 2.5)]}
    facts = exported(study)
    assert (facts["score"], facts["metrics"]["size"], facts["model"]) == (6, 3, "files/g.pkl")

    for source, arguments, expected in (("model", [], 6), ("out", ["--test"], 106)):
        capfd.readouterr()
        run_evaluate(Path(source), arguments, None, as_json=True)
        assert json.loads(capfd.readouterr().out)["metrics"] == {"error": expected, "size": 3}
    assert not Path("samples.bin").exists()


@pytest.mark.parametrize("resume", ["", "resume: [--resume, '${checkpoint}']"])
def test_trials_stop_early_and_keep_to_constraints(resume):
    keys = "budget: {trials: 4}\nsearch: {try_first: [{x: 8}, {x: 9}, {x: 2}]}\n"
    study = drive(source=space(f"{keys}constraints: {{size: {{max: 3}}}}\n{resume}"))
    assert "pruned" in [trial.state for trial in study.trials]
    assert (study.best.number, curve(study, 3)) == (3, {1: 6, 2: 5, 3: 3, 4: 4})


def test_report_every_passes_savings_over_but_not_the_last():
    keys = "budget: {trials: 1}\nreport_every: 2\nsearch: {early_stopping: false}"
    assert curve(drive(source=space(keys, train=TRAIN.replace("0, 4):", "0, 3):")))) == {2: 8, 3: 6}


def test_several_commands_run_in_turn_for_a_program_with_no_python():
    Path("train.sh").write_text("for n in 3 1 2 4; do sleep 0.3; echo $n > g; done")
    commands = "[[cp, '${checkpoint}', drawn], [sh, -c, 'echo error: $(cat drawn)']]"
    study = drive(source=space(evaluate=commands, command="[sh, train.sh]"))
    assert Path("model", exported(study)["model"]).read_text() == f"{study.best.score:.0f}\n"
    assert curve(study)[study.best.steps] == 4


def test_a_torch_program_waits_for_its_score():
    train = """import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch, error in enumerate((4, 3, 1, 2)):
    for batch in range(2):
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        open("status.json", "w").write("{}")
    torch.save(model.state_dict(), "net")
    open("note", "w").write(f"error: {error}")
torch.save(model.state_dict(), "final")
"""
    command = "[python, train.py, '${params.x}']"
    study = drive(source=space(evaluate="[cat, note]", train=train, command=command))
    assert curve(study) == {1: 4, 2: 3, 3: 1, 4: 2}
    assert exported(study)["model"] == "files/net"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no data; exit 3", "`evaluate` exited with status 3: no data"),
        ("echo errors: 1", "without giving 'error'. Did you mean 'errors'"),
        ("echo image 1 error: 1.5; echo image 2 error: 2.5", "2 values of 'error' for one model"),
    ],
)
def test_a_fault_in_it_fails_the_trial(script, message):
    with pytest.raises((raysearch.StudyError, raysearch.InputError), match=message):
        run_check(load_space(space(evaluate=f"[sh, -c, '{script}']")), None, as_json=False)


@pytest.mark.parametrize(
    ("evaluate", "expected"),
    [
        ("python score.py 'a b'", [["python", "score.py", "a b"]]),
        ("[python, score.py, a b]", [["python", "score.py", "a b"]]),
        ("[python score.py, echo 1]", [["python", "score.py"], ["echo", "1"]]),
        ("[python, absent.py]", "there is no absent.py"),
        ("[python, score.py, '${checkpiont}']", "Did you mean 'checkpoint'"),
    ],
)
def test_the_forms_of_the_key(evaluate, expected):
    if isinstance(expected, str):
        with pytest.raises(raysearch.InputError, match=expected):
            load_space(space(evaluate=evaluate))
    else:
        Path("stored.yml").write_text(load_space(space(evaluate=evaluate)).to_yaml())
        assert load_space("stored.yml").settings.evaluate == expected

"""An unchanged program branches, and no recipe is claimed that it did not train with."""

import json
import pickle
import re
import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from raysearch import InputError, Schedule
from raysearch._api import _single_run
from raysearch._report.data import ReportData
from raysearch._report.shell import shell_command
from raysearch._space.loading import load_space
from raysearch._space.recipe import stage_at
from raysearch._study.results.study import read_study
from raysearch._worker.program.old_values import kept_old_values
from support import ROOT, drive

# It fits a number to noisy targets, under a squared loss and a weighted absolute one.
PROGRAM = """import argparse, json, random, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--absolute", type=float)
parser.add_argument("--seed", type=int)
parser.add_argument("--resume")
parser.add_argument("--until", type=int, default=5)
args = parser.parse_args()
optimizer, w, first, more = torch.optim.Optimizer(args.lr), 0.0, 0, {}
if args.resume:
    saved = json.load(open(args.resume))
    optimizer.load_state_dict(saved["optimizer"])
    w, first = saved["w"], saved["epoch"]
    pass  # resumed
for epoch in range(first, args.until):
    draw = random.Random(100 * args.seed + epoch)
    for batch in range(3):
        error = w - draw.gauss(1, 0.3)
        rate = optimizer.step()
        w -= rate * (2 * error + args.absolute * (1 if error > 0 else -1))
    optimizer.param_groups[0]["lr"] *= 0.5
    if True:  # saves
        with open("last.json", "w") as file:
            json.dump({"w": w, "epoch": epoch + 1, "optimizer": optimizer.state_dict(), **more}, file)
    print(f"epoch {epoch + 1} val_error: {abs(w - 1)!r} rate: {rate!r} weight: {args.absolute!r}")
"""
SPACE = {
    "command": "python fit.py --seed ${seed}",
    "resume": ["--resume", "${checkpoint}"],
    "metric": "val_error",
    "mode": "min",
    "steps": 5,
    "budget": {"trainings": 5},
    "search": {"forkable": ["lr", "absolute"], "min_steps": 2},
    "params": {
        "lr": {"loguniform": [0.005, 0.05], "default": 0.01},
        "absolute": {"loguniform": [0.01, 1], "default": 0.1},
    },
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests" / "small_torch.py", "torch.py")
    write_program()


def write_program(resumed="pass", saves="True", more="{}"):
    text = PROGRAM.replace("pass  # resumed", resumed).replace("True:  # saves", f"{saves}:")
    Path("fit.py").write_text(text.replace("**more", f"**{more}"))


def forks_of(study):
    return [record for record in study.records if record.parent is not None]


def spent(study):
    return sum(record.step - record.inherited for record in study.records)


def assert_recipes_are_true(records):
    for record in (record for record in records if not record.broken):
        for report in record.reports:
            params = stage_at(record.stages, report.step - 1).params
            assert report.metrics["weight"] == params["absolute"]
            assert report.metrics["rate"] == pytest.approx(params["lr"] / 2 ** (report.step - 1))


def test_a_program_branches_and_its_recipe_is_replayed(caplog):
    study = drive(source=SPACE)
    assert len(forks_of(study)) > 3 and spent(study) <= 25
    assert "WARNING" not in caplog.text and not any(record.broken for record in study.records)
    assert_recipes_are_true(study.records)
    assert study.best.recipe

    Path("out").rename("study")
    study = read_study("study")
    replay = drive(source=_single_run("study", []))
    assert replay.best.score == study.best.score
    assert replay.best.checkpoint.read_bytes() == study.best.checkpoint.read_bytes()

    # A user stops each command where its comment says, and sets the rate again as the note asks.
    write_program("optimizer.param_groups[0]['lr'] = args.lr / 2**first")
    data = ReportData.read(study.path)
    text = shell_command(data, data.objective.as_scored(data.winner.record)).text
    for block in text.split("\n\n")[1:]:
        until = re.findall(r"saved step (\d)", block) or [study.scored_step(study.best)]
        printed = subprocess.check_output(["sh", "-c", f"{block} --until {until[0]}"], text=True)
    assert float(printed.split()[-5]) == pytest.approx(study.best.score)


def test_each_stage_of_a_recipe_has_its_own_config_and_the_report_shows_none_of_it():
    Path("base.json").write_text('{"lr": 0.1, "absolute": 0.1, "key": "private"}')
    text = (
        Path("fit.py")
        .read_text()
        .replace('add_argument("--lr"', 'add_argument("--config")\nparser.add_argument("--lr"')
    )
    Path("fit.py").write_text(
        text.replace(
            "parse_args()", "parse_args()\nvars(args).update(json.load(open(args.config)))"
        )
    )
    keys = {"command": "python fit.py --seed 0 --config ${config}", "config": "base.json"}
    study = drive("search.scheduler=branching", source=SPACE | keys | {"budget": {"trials": 4}})
    assert_recipes_are_true(study.records)
    fork = forks_of(study)[-1]
    blocks = shell_command(ReportData.read(study.path), fork).text.split("\n\n")[1:]
    for block, stage in zip(blocks, fork.recipe, strict=True):
        assert "private" not in block
        subprocess.run(["sh", "-c", block.rpartition(" &&")[0]], check=True)
        written = json.loads(Path(f"rerun-{fork.name}.base.json").read_text())
        assert written == stage.params | {"key": "private"}


def test_an_imposed_schedule_forks_unnamed_and_confirmation_replays_it():
    schedule = {"base_lr": SPACE["params"]["lr"], "warmup": 7}
    schedule["policy"] = {"choice": ["cosine", "linear"], "default": "cosine"}
    keys = {"impose_schedule": True, "params": {"absolute": 0.1, "schedule": schedule}}
    keys |= {"search": {"confirm": 1, "min_steps": 2}, "budget": {"trainings": 7}}
    study = drive(source=SPACE | keys)
    runs = [record for record in study.records if record.recipe]
    assert {run.confirms is None for run in runs} == {True, False}
    for record in runs:
        assert not record.broken
        for report in record.reports:
            block = stage_at(record.recipe, report.step - 1).params["schedule"]
            assert report.metrics["rate"] == Schedule(**block).lr(3 * report.step - 1, 15)


def test_two_policies_that_agree_for_a_while_are_no_fault(caplog):
    policies = {"fixed": {}, "linear": {"hold": 0.7}}
    schedule = {"base_lr": 0.01, "policy": {"choice": policies, "default": "fixed"}}
    keys = {"impose_schedule": {"updates": 15}, "params": {"absolute": 0.1, "schedule": schedule}}
    keys |= {"search": {"min_steps": 2, "scheduler": "branching"}, "budget": {"trials": 5}}
    study = drive(source=SPACE | keys)
    scores = {record.reports[2].metrics["val_error"] for record in study.records if record.step > 2}
    assert forks_of(study)[0].forked_at == 2 and len(scores) == 1
    assert "WARNING" not in caplog.text


def test_a_program_that_is_scored_by_another_command_follows_a_recipe():
    Path("score.py").write_text(
        "import json, sys\n"
        "print('val_error:', json.load(open(sys.argv[1]))['optimizer']['param_groups'][0]['lr'])"
    )
    schedule = {"base_lr": 0.01, "policy": "linear"}
    keys = {"params": {"absolute": 0.1, "schedule": schedule}, "search": {"score": "last"}}
    keys |= {"recipe": [{"at": 0.4, "params": {"schedule.base_lr": 0.02}}], "impose_schedule": True}
    keys |= {"evaluate": ["python", "score.py", "${checkpoint}"]}
    Path("recipe.yml").write_text(json.dumps(SPACE | keys))
    study = drive(source=_single_run("recipe.yml", []))
    assert study.notes["decided"]["counted_steps"] == 2
    saved = [report.metrics["val_error"] for report in study.records[0].reports]
    rates = [(0.01 if step < 3 else 0.02) * (1 - (3 * step - 1) / 15) for step in range(1, 6)]
    assert saved == pytest.approx([rate / 2 for rate in rates])


@pytest.mark.parametrize(
    ("more", "resumed"),
    [
        ("{'args': vars(args)}", "vars(args).update(saved['args'])"),
        ("{}", "vars(args).update(json.load(open('args.json')))"),
    ],
)
def test_no_recipe_is_claimed_by_a_program_that_restores_its_arguments(more, resumed, caplog):
    note = "\nelse: json.dump(vars(args), open('args.json', 'w'))"
    write_program(resumed + (note if "args.json" in resumed else ""), more=more)
    keys = {"params": {"lr": 0.01, "absolute": 0.1}, "search": {}}
    keys["recipe"] = [{"at": 0.4, "params": {"lr": 0.02, "absolute": 0.3}}]
    Path("recipe.yml").write_text(json.dumps(SPACE | keys))
    study = drive(source=_single_run("recipe.yml", []))
    assert study.best is None and "saved the old value again" in caplog.text
    assert study.trials[0].error.startswith("the program did not take up the new absolute")


def test_a_rate_that_the_program_restores_is_forked_no_more(caplog):
    restore = "args.lr = saved['twice'] / 2; optimizer.param_groups[0]['lr'] = args.lr / 2**first"
    write_program(restore, more="{'twice': 2 * args.lr}")
    study = drive(source=SPACE)
    assert caplog.text.count("does not take up a new lr") == 1 and "the same rates" in caplog.text
    assert_recipes_are_true(study.records)
    assert {fork.broken for fork in forks_of(study)} == {True, False}  # the weight still changes


def test_forks_that_end_alike_fail_and_halving_gets_the_budget(caplog):
    write_program("args.absolute = saved['twice'] / 2", more="{'twice': 2 * args.absolute}")
    study = drive("params.lr=0.02", "search.forkable=[absolute]", source=SPACE)
    assert "ended with the same weights" in caplog.text
    assert {fork.state for fork in forks_of(study)} == {"failed"}
    assert not study.best.recipe and 20 < spent(study) <= 25


def test_a_program_that_saves_at_no_fork_is_halved_and_says_so(caplog):
    write_program(saves="epoch == 4")
    study = drive(source=SPACE)
    assert caplog.text.count("Have the code save at steps 2, 3, 4") == 1
    assert not forks_of(study) and 20 < spent(study) <= 25
    assert study.best is not study.baseline


def test_a_change_waits_for_a_step_at_which_the_program_saves(caplog):
    write_program(saves="epoch in (2, 4)")
    keys = {"params": {"lr": 0.01, "absolute": 0.1}, "search": {}}
    changes = [{"at": 0.2, "params": {"lr": 0.02}}, {"at": 0.4, "params": {"absolute": 0.3}}]
    Path("recipe.yml").write_text(json.dumps(SPACE | keys | {"recipe": changes}))
    (record,) = drive(source=_single_run("recipe.yml", [])).records
    assert [stage.step for stage in record.recipe] == [0, 3]
    assert record.state == "complete" and "saved nothing at step 1" in caplog.text
    assert_recipes_are_true([record])


TORCH_PROGRAM = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--absolute", type=float)
parser.add_argument("--seed")
parser.add_argument("--resume")
args = parser.parse_args()
w, first = torch.nn.Parameter(torch.zeros(4)), 0
optimizer = torch.optim.SGD([w], args.lr, momentum=0.5)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
if args.resume:
    w.data, first, *states = torch.load(args.resume)
    optimizer.load_state_dict(states[0])
    scheduler.load_state_dict(states[1])
for epoch in range(first, 5):
    optimizer.zero_grad()
    ((w - 1).square().sum() + args.absolute * (w - 1).abs().sum()).backward()
    optimizer.step()
    rate = scheduler.get_last_lr()[0]
    scheduler.step()
    torch.save([w.data, epoch + 1, optimizer.state_dict(), scheduler.state_dict()], "last.pt")
    print(f"epoch {epoch + 1} val_error: {1 - w[0].item()!r} rate: {rate!r} weight: {args.absolute!r}")
"""


def test_a_new_rate_survives_torchs_own_loading():
    Path("torch.py").unlink()
    Path("fit.py").write_text(TORCH_PROGRAM)
    keys = {"params": {"lr": 0.01, "absolute": 0.1}, "search": {}}
    keys["recipe"] = [{"at": 0.4, "params": {"lr": 0.07, "absolute": 2.1}}]
    Path("recipe.yml").write_text(json.dumps(SPACE | keys))
    (record,) = drive(source=_single_run("recipe.yml", [])).records
    assert record.state == "complete"
    assert_recipes_are_true([record])
    error, momentum = 1, 0
    for epoch, (lr, weight) in enumerate([(0.01, 0.1)] * 2 + [(0.07, 2.1)] * 3):
        momentum = momentum / 2 + 2 * error + weight
        error -= lr / 2**epoch * momentum
    assert record.reports[-1].metrics["val_error"] == pytest.approx(error)


WRITERS = {
    "torch": lambda content, path: torch.save(Namespace(**content), path),
    "pickle": lambda content, path: path.write_bytes(pickle.dumps(content)),
    "json": lambda content, path: path.write_text(json.dumps(content)),
    "yaml": lambda content, path: path.write_text("".join(f"{k}: {v}\n" for k, v in content.items())),
}  # fmt: skip


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("old", [0.1, 10, 0.12345678912345])
@pytest.mark.parametrize("new", [5.0, 0.98765432198765])
def test_an_old_value_is_known_by_its_name_or_its_digits(write, old, new):
    def kept(**content):
        write(content, Path("saved"))
        return kept_old_values({"loss.lambda-a": (old, new)}, [Path("saved"), Path("gone")])

    assert kept(lambda_a=old) == ["loss.lambda-a"]
    assert kept(lambda_a=new, history=[old]) == kept(gamma=0.1, my_lambda_a=10) == []


def test_a_weight_that_a_module_holds_is_restored_with_it():
    old, new = 0.12345678912345, 0.98765432198765
    for held, kept in (old, ["weight"]), (new, []):
        torch.save(torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(held)).state_dict(), "saved")
        assert kept_old_values({"weight": (old, new)}, [Path("saved")]) == kept


def test_a_program_forks_only_if_it_can_resume():
    keys = {key: value for key, value in SPACE.items() if key != "resume"}
    with pytest.raises(InputError, match="starts from a checkpoint"):
        load_space(keys)
    with pytest.raises(InputError, match="only if it can resume"):
        load_space(keys | {"search": {"scheduler": "pbt"}})
    assert load_space(SPACE | {"search": {}}).scheduler == "halving"

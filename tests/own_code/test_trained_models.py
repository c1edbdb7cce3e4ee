"""Code that trains with torch: a score and its model are paired by the count of updates.

`RAYSEARCH_TEST_PLANS=60` runs the generated scripts in earnest.
"""

import json
import os
import random
import runpy
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch

import raysearch
from raysearch._commands.check import run_check
from raysearch._space.loading import load_space
from scripts import exported, write
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

TRAINING = """
import copy, json, os, pickle, sys, tempfile, time
import numpy as np, torch

EPOCHS, BATCHES = 4, 3

def score(weights):
    return round(float(sum(torch.as_tensor(w).sum() for w in weights.values()).mul(99).sin()), 6)

def write(path, form, state):
    weights = {name: w.numpy() for name, w in state["weights"].items()}
    if form == "torch":
        torch.save(state, path)
    elif form == "safetensors":
        import safetensors.torch
        safetensors.torch.save_file(state["weights"], path)
    else:
        with open(path, "w" if form == "json" else "wb") as file:
            if form == "json":
                json.dump({name: w.tolist() for name, w in weights.items()}, file)
            elif form == "npz":
                np.savez(file, **weights)
            else:
                pickle.dump(weights, file)

def read(path, form):
    if form == "safetensors":
        import safetensors.torch
        return safetensors.torch.load_file(path)
    load = {"torch": lambda f: torch.load(f)["weights"], "json": json.load, "npz": np.load, "pickle": pickle.load}
    return dict(load[form](open(path, "rb")))

def train(plan, say, resume=None):
    torch.manual_seed(plan["seed"])
    model, x = torch.nn.Linear(3, 4), torch.randn(8, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    first, best, kept = 0, 9, None
    if resume:
        state = torch.load(resume)
        model.load_state_dict(state["weights"])
        optimizer.load_state_dict(state["optimizer"])
        first, best = state["update"] // BATCHES, state["best"]

    def save(update, weights=None):
        path = plan["path"].format(update)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        draft = {"no": path, "beside": path + ".tmp", "elsewhere": tempfile.mktemp()}[plan["draft"]]
        state = {"weights": weights or model.state_dict(), "optimizer": optimizer.state_dict()}
        write(draft, plan["form"], state | {"update": update, "best": best})
        if draft != path:
            __import__("shutil").move(draft, path)
        open("latest", "w").write(path)

    if plan["validates_first"]:
        say(first, score(model.state_dict()))
    for epoch in range(first, EPOCHS):
        for update in range(BATCHES * epoch + 1, BATCHES * epoch + BATCHES + 1):
            optimizer.zero_grad()
            model(x).sub(1).square().mean().backward()
            optimizer.step()
            time.sleep(plan["epoch_s"] / BATCHES)
            if isinstance(plan["when"], int) and update % plan["when"] == 0 and update % BATCHES:
                save(update)
        loss = score(model.state_dict())
        if loss < best:
            best, kept = loss, copy.deepcopy(model.state_dict())
        saves = {"always": True, "better": loss == best, "end": False, "restored": False, "kept": False}
        saves = saves[plan["when"]] if plan["when"] in saves else update % plan["when"] == 0
        torch.save(model(x).detach().repeat(50, 1), "predictions.pt")
        if saves and plan["saves_first"]:
            save(update)
        say(epoch + 1, loss)
        if saves and not plan["saves_first"]:
            save(update)
    if plan["when"] == "restored":
        model.load_state_dict(kept)
    if plan["when"] in ("end", "restored", "kept"):
        save(update, kept if plan["when"] == "kept" else None)

def function(config):
    import raysearch
    train(json.load(open("plans.json"))[config["x"]], lambda epoch, loss: raysearch.report({"loss": loss}))

if __name__ == "__main__":
    plan = json.load(open("plans.json"))[int(sys.argv[1])]
    train(plan, lambda epoch, loss: print(f"epoch {epoch} loss: {loss}"), *sys.argv[2:])
"""
NAMES = ["generator.pkl", "out/resnet50.h5", "model_temp_0.07.pt", "run/{}/data.bin", "log_{}.csv"]
WHEN = ["always", "better", "end", "restored", "kept", 2, 6, 5]
"""A number saves every so many updates. With 5, no save coincides with a report."""


def make_plans(seed, count, slowest_s, **fixed):
    rng = random.Random(seed)
    choices = {
        "path": NAMES,
        "form": ["torch", "safetensors", "json", "npz", "pickle"],
        "draft": ["no", "beside", "elsewhere"],
        "saves_first": [True, False],
        "validates_first": [True, False],
        "epoch_s": [0.001, 0.001, slowest_s],
    }
    plans = [{key: rng.choice(values) for key, values in choices.items()} for _ in range(count)]
    return [
        plan | {"seed": rng.randrange(99), "when": WHEN[(seed + i) % len(WHEN)]} | fixed
        for i, plan in enumerate(plans)
    ]


def losses_alone(script, plan):
    losses = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        plan = plan | {"epoch_s": 0, "validates_first": False}
        script["train"](plan, lambda epoch, loss: losses.append(loss))
    return losses


def check_study(plans, code, keys):
    Path("plans.json").write_text(json.dumps(plans))
    Path("train.py").write_text(TRAINING)
    Path("generator.pkl").write_text("the user's own")
    keys += f"\nsteps: 4\nparams: {{x: {{randint: [0, {len(plans) - 1}]}}}}"
    Path("run.yml").write_text(f"{code}\n{keys}")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    study, script = drive(source="run.yml"), runpy.run_path("train.py")
    assert all(file.read_bytes() == content for file, content in before.items())

    assert len(study.trials) == len(plans)
    for trial in study.trials:
        plan = plans[trial.params["x"]]
        alone = losses_alone(script, plan)
        reports = study.records[trial.number].reports
        assert [report.metrics["loss"] for report in reports] == alone[: len(reports)], plan
        facts = exported(study, trial.number, f"exports/{trial.number}")
        if trial.state == "complete":
            scored = {"end": alone[3:], 5: alone[3:], 2: alone[1::2], 6: alone[1::2]}
            assert trial.score == min(scored.get(plan["when"], alone)), plan
            assert facts["model"], plan
        if plan["when"] == 5 and facts["model"]:
            assert not facts["certain"] and "its files as they ended" in facts["warnings"][0]
        elif facts["model"]:
            weights = script["read"](f"exports/{trial.number}/{facts['model']}", plan["form"])
            assert script["score"](weights) == pytest.approx(trial.score, abs=1e-4), plan
            assert facts["certain"], plan
    return study


COUNT = int(os.environ.get("RAYSEARCH_TEST_PLANS", 0))
PROGRAM = "command: [python, train.py, '${params.x}']"
TO_THE_END = "search: {sampler: grid, early_stopping: false}"


def test_the_exported_weights_of_a_function_give_the_exported_score():
    check_study(make_plans(0, COUNT or 24, 0.01), "trainable: train.py:function", TO_THE_END)


def test_the_exported_weights_of_a_program_give_the_exported_score():
    check_study(make_plans(3, COUNT or 2, 1 if COUNT else 0.1), PROGRAM, TO_THE_END)


def test_programs_pause_and_resume_at_the_update_of_their_report():
    plans = make_plans(1, COUNT // 4 or 3, 1 if COUNT else 0.1, form="torch", when="always")
    study = check_study(plans, PROGRAM, "resume: ['${checkpoint}']\nsearch: {sampler: grid}")
    outputs = [file.read_text() for file in study.path.glob("trials/*/output.txt")]
    assert any(text.count("$ ") > 1 for text in outputs)
    assert [trial.warnings for trial in study.trials] == [[]] * len(plans)


def test_check_rehearses_a_pause_and_names_the_model(capfd):
    plans = make_plans(0, 1, 0.001, form="torch", when="always", path="run/{}.pt")
    Path("plans.json").write_text(json.dumps(plans))
    Path("train.py").write_text(TRAINING)
    source = write("", "steps: 4\nresume: ['${checkpoint}']\nparams: {x: 0}", PROGRAM[9:])
    run_check(load_space(source), None, as_json=True)
    found = json.loads(capfd.readouterr().out)
    assert (found["model"], found["model_files"]) == (
        "run/9.pt",
        ["latest", "predictions.pt", "run/9.pt"],
    )
    assert found["resume"].endswith("Training went on from the same update.")


def study_of(function, **keys):
    keys = {"steps": 3, "budget": {"trials": 1}, "params": {"x": 1}} | keys
    return drive(source={"trainable": function, **keys})


def fit(rate=0.1, load=None):
    """Yields a model and its optimiser after each of three epochs."""
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    if load:
        model.load_state_dict(torch.load(load))
    for _ in range(3):
        model(torch.ones(4)).square().sum().backward()
        optimizer.step()
        yield model, optimizer


def test_networks_that_are_saved_together_are_one_model():
    def train(config):
        Path("nets").mkdir()
        for loss, (generator, _), (critic, _) in zip((5, 1, 3), fit(), fit(), strict=True):
            for name, net in (("G", generator), ("D", critic)):
                torch.save(net.state_dict() | {"loss": loss}, f"nets/{name}")
            raysearch.report({"loss": loss})

    assert exported(study_of(train))["model"] == "files/nets"
    assert [torch.load(f"model/files/nets/{name}")["loss"] for name in "GD"] == [1, 1]


def test_notes_that_are_saved_beside_a_training_are_no_model():
    def train(config):
        for loss, _ in zip((5, 1, 3), fit(), strict=True):
            torch.save({"loss": loss}, "history.pt")
            Path("best_model.json").write_text(str(loss))
            raysearch.report({"loss": loss})

    assert exported(study_of(train))["model"] is None


@pytest.mark.parametrize(
    ("loads", "stops"), [("last.pt", True), ("pretrained.pt", False), (None, False)]
)
def test_only_weights_that_were_loaded_from_where_it_saves_are_an_old_run(loads, stops):
    for name in ("last.pt", "pretrained.pt"):
        torch.save(torch.nn.Linear(4, 4).state_dict(), name)

    def train(config):
        torch.load("last.pt")  # as code does that looks up its best score so far
        for model, _ in fit(load=loads):
            torch.save(model.state_dict(), "last.pt")
            raysearch.report({"loss": 1})

    if stops:
        with pytest.raises(raysearch.StudyError, match=r"it loaded last\.pt"):
            study_of(train)
    else:
        assert study_of(train).best.state == "complete"


@pytest.mark.parametrize(
    ("rate", "stops"),
    [
        (lambda lr, epoch: 0.1, True),
        (lambda lr, epoch: lr * 256 / 32, False),  # it scales by the batch size
        (lambda lr, epoch: lr if epoch else 1e-6, False),  # it warms up
        (lambda lr, epoch: 0 if epoch == 2 else lr, False),  # it decays to nothing
    ],
)
def test_trials_that_all_train_at_the_same_rates_stop_the_study(rate, stops):
    def train(config):
        for epoch, (_, optimizer) in enumerate(fit(rate(config["lr"], 0))):
            optimizer.param_groups[0]["lr"] = rate(config["lr"], epoch + 1)
            raysearch.report({"loss": config["lr"] + epoch})

    keys = {
        "params": {"lr": {"loguniform": [1e-4, 1e-2], "default": 1e-4}},
        "budget": {"trials": 5},
    }
    if stops:
        with pytest.raises(raysearch.StudyError, match=r"all trained at the same ones, up to 0\.1"):
            study_of(train, **keys)
    assert len(study_of(train, **keys).trials) == 5  # after a stop, the same command continues


RANKS = """import os, torch, torch.distributed as dist, torch.multiprocessing as mp

def main(rank):
    dist.init_process_group("gloo", "file://" + os.path.abspath("meet"), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for loss in (5, 1, 3):
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        print("loss:", loss - rank)
        if rank == 0:
            torch.save(model.state_dict() | {"loss": loss}, "m")
    dist.barrier()

torch.optim.SGD([torch.zeros(1)])  # both ranks need what this imports
mp.start_processes(main, nprocs=2, start_method="fork")
"""


@pytest.mark.parametrize("kind", ["two ranks", "through tee"])
def test_output_that_is_mixed_or_late_keeps_its_count(kind, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("RANK", "1")  # as a batch scheduler may have left it
    Path("train.py").write_text(RANKS if kind == "two ranks" else RANKS.replace("=2", "=1"))
    script = f"{sys.executable} train.py" + ("" if kind == "two ranks" else " | (sleep 0.2; cat)")
    study = drive(source=write(script, "steps: 3\nbudget: {trials: 1}\nparams: {x: 1}"))
    facts = exported(study)
    assert [report.metrics["loss"] for report in study.records[0].reports] == [5, 1, 3]
    assert torch.load(Path("model", facts["model"]))["loss"] == facts["score"] == 1

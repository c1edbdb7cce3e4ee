"""Ordinary habits of torch code: averaged weights, several stages, and a best model restored."""

import copy
import json
from pathlib import Path

import pytest
import torch

import raysearch
from scripts import exported
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

LOSSES = (5, 1, 3)


def study_of(function, **keys):
    keys = {"steps": 3, "budget": {"trials": 1}, "params": {"x": 1}} | keys
    return drive(source={"trainable": function, **keys})


def network():
    """Its buffer `loss` stands for the score that its weights would get."""
    model = torch.nn.Linear(4, 4)
    model.register_buffer("loss", torch.zeros(()))
    return model


def sgd(model, rate=0.01):
    return torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)


def update(model, optimizer, loss=0):
    model.train()(torch.ones(4, dtype=model.weight.dtype)).square().sum().backward()
    optimizer.step()
    model.loss.fill_(loss)


def average_into(average, model, loss):
    for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
        mean.data.lerp_(weight.data, 0.5)
    average.loss.fill_(loss)


def validate(model):
    raysearch.report({"loss": model.eval().loss.item()})


def scores(study, key="loss"):
    """Return the exported score, and the score that the exported model really has."""
    facts = exported(study)
    assert facts["certain"]
    return facts["score"], torch.load(Path("model", facts["model"]))[key].item()


@pytest.mark.parametrize("saves", ["both in each epoch", "the best at the end"])
def test_the_model_is_the_average_if_that_was_validated(saves):
    def train(config):
        model = network()
        optimizer, average = sgd(model), copy.deepcopy(model)
        for loss in LOSSES:
            update(model, optimizer, 9)
            average_into(average, model, loss)
            validate(average)
            if loss == 1:
                best = copy.deepcopy(average.state_dict())
            if saves == "both in each epoch":
                torch.save(average.state_dict(), "ema.pt")
                torch.save(model.state_dict() | {"optimizer": optimizer.state_dict()}, "last.pt")
        if saves == "the best at the end":
            average.load_state_dict(best)
            torch.save(average.eval().state_dict(), "ema.pt")

    assert scores(study_of(train)) == (1, 1)


@pytest.mark.parametrize("is_validated", [True, False])
def test_an_average_that_is_saved_at_the_end_gets_only_its_own_score(is_validated):
    def train(config):
        model = network()
        optimizer, average = sgd(model), copy.deepcopy(model)
        for loss in LOSSES:
            update(model, optimizer, loss)
            average_into(average, model, 0.5)
            validate(model)
            if is_validated:
                torch.save(model.state_dict(), "last.pt")
        if is_validated:
            validate(average)
        torch.save(average.state_dict(), "swa.pt")

    if is_validated:
        assert scores(study_of(train)) == (0.5, 0.5)
    else:
        assert not exported(study_of(train))["certain"]


def test_a_last_report_of_the_reloaded_best_does_not_take_the_last_weights():
    def train(config):
        model = network()
        optimizer = sgd(model)
        for loss in LOSSES:  # its own early stopping ends it before `steps`
            update(model, optimizer, loss)
            validate(model)
            for name in ("last.pt", "best.pt")[: 2 if loss < 2 else 1]:
                torch.save(model.state_dict(), name)
        model.load_state_dict(torch.load("best.pt"))
        validate(model)

    assert scores(study_of(train, steps=6)) == (1, 1)


def test_restored_weights_are_known_beside_those_of_an_earlier_stage():
    def train(config):
        model = torch.nn.ModuleDict({"body": network(), "head": network()})
        first, second = sgd(model.body), sgd(model.head)
        update(model.body, first)
        for loss in LOSSES:
            update(model.head, second, loss)
            validate(model.head)
            if loss == 1:
                best = copy.deepcopy(model.state_dict())
        torch.save(best, "model.pt")

    assert scores(study_of(train), "head.loss") == (1, 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_restored_weights_are_known_in_half_precision(dtype):
    def train(config):
        torch.manual_seed(0)
        model = network().to(dtype)
        optimizer = sgd(model)
        for loss in LOSSES:
            update(model, optimizer, loss)
            validate(model)
            if loss == 1:
                best = copy.deepcopy(model.state_dict())
        torch.save(best, "model.pt")

    assert scores(study_of(train)) == (1, 1)


def test_a_folder_of_restored_weights_is_exported_whole():
    def train(config):
        nets = {"G": network(), "D": network()}
        optimizers = {name: sgd(net) for name, net in nets.items()}
        for loss in LOSSES:
            for name, net in nets.items():
                update(net, optimizers[name], loss)
            validate(nets["G"])
            if loss == 1:
                best = copy.deepcopy(nets)
        Path("final").mkdir()
        Path("final/config.json").write_text(json.dumps({"width": 4}))
        for name, net in best.items():
            torch.save(net.state_dict(), f"final/{name}")

    facts = exported(study_of(train))
    assert (facts["score"], facts["model"]) == (1, "files/final")
    assert {file.name for file in Path("model/files/final").iterdir()} == {"config.json", "G", "D"}


def test_a_rate_that_only_an_earlier_stage_uses_is_applied():
    def train(config):
        model = network()
        update(model, sgd(model, config["lr"]))
        optimizer = sgd(model, 1e-5)
        for loss in LOSSES:
            update(model, optimizer, loss)
            validate(model)

    keys = {"params": {"lr": {"loguniform": [1e-4, 1e-2]}}, "search": {"early_stopping": False}}
    assert len(study_of(train, budget={"trials": 2}, **keys).trials) == 2


def test_an_optimiser_that_is_given_its_own_state_continues_no_run():
    torch.save(network().state_dict(), "pretrained.pt")

    def train(config):
        model = network()
        model.load_state_dict(torch.load("pretrained.pt"))
        optimizer = sgd(model)
        optimizer.load_state_dict(optimizer.state_dict())  # as Accelerate's `prepare` does
        for loss in LOSSES:
            update(model, optimizer, loss)
            torch.save(model.state_dict(), "tuned.pt")
            validate(model)

    assert scores(study_of(train)) == (1, 1)

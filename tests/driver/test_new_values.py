"""A fork loads its parent's optimiser and scheduler, and keeps its own settings."""

import copy

import pytest
import torch
from timm.scheduler import CosineLRScheduler
from torch.optim import SGD, AdamW, lr_scheduler

from raysearch._hook.optimizers.new_values import BUILT, kept
from raysearch._worker.classes.snapshot import _with_new_parts


def groups(lr):
    head, body = (torch.nn.Parameter(torch.ones(1)) for _ in range(2))
    return [{"params": [head]}, {"params": [body], "lr": lr / 10}]


def rates(optimizer):
    return [float(group["lr"]) for group in optimizer.param_groups]


class Warm(lr_scheduler.LRScheduler):
    def __init__(self, optimizer, peak):
        self.peak = peak
        super().__init__(optimizer)

    def get_lr(self):
        return [self.peak * self.last_epoch / 10, self.peak * self.last_epoch / 100]


SCHEDULERS = {
    "lambda": lambda o, lr: lr_scheduler.LambdaLR(o, lambda t: t / 10),
    "step": lambda o, lr: lr_scheduler.StepLR(o, 3, 0.5),
    "cosine": lambda o, lr: lr_scheduler.CosineAnnealingLR(o, 10),
    "restarts": lambda o, lr: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2),
    "one cycle": lambda o, lr: lr_scheduler.OneCycleLR(o, [lr * 3, lr], total_steps=11),
    "plateau": lambda o, lr: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=0),
    "sequence": lambda o, lr: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o), lr_scheduler.ExponentialLR(o, 0.9)], [5]
    ),
    "own": Warm,
    "timm": lambda o, lr: CosineLRScheduler(o, 10, warmup_t=2),
}


def train(kind, lr, epochs, state=None, changed=None):
    """Return the state at the end, and the rates and the momentum of each epoch."""
    with kept(changed or {}):
        optimizer = SGD(groups(lr / 4), lr / 4, momentum=0.9)  # a rate that no parameter equals
        scheduler = SCHEDULERS[kind](optimizer, lr)
        if state:
            optimizer.load_state_dict(state[0])
            scheduler.load_state_dict(state[1])
            assert kind == "timm" or scheduler.get_last_lr() == rates(optimizer)
        applied = []
        for epoch in epochs:
            applied += [*rates(optimizer), optimizer.param_groups[0]["momentum"]]
            optimizer.step()
            scheduler.step(*{"plateau": [1.0], "timm": [epoch + 1]}.get(kind, []))
    return copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()]), applied


@pytest.mark.parametrize("kind", SCHEDULERS)
@pytest.mark.parametrize("lrs", [(0.1, 0.1, 0.1), (0.1, 0.05, 0.37)])
def test_a_fork_goes_on_as_a_run_that_always_had_its_rate(kind, lrs):
    state, _ = train(kind, lrs[0], range(4))
    for old, new, epochs in [(*lrs[:2], range(4, 6)), (*lrs[1:], range(6, 10))]:
        # The weight moves by as much as the scheduler's counter has.
        changed = {"weight": (1.0, 1.0 + epochs.start), "lr": (old, new)}
        state, applied = train(kind, new, epochs, state, changed)
        assert applied == pytest.approx(train(kind, new, range(epochs.stop))[1][3 * epochs.start :])


def forked(build, old, new, meanwhile=lambda group: None):
    with kept({}):
        parent = build(old)
    for group in parent.param_groups:
        meanwhile(group)
    with kept({"value": (old, new)}):
        fork = build(new)
        fork.load_state_dict(parent.state_dict())
    return fork


def test_settings_are_taken_and_what_the_code_changed_by_hand_stays():
    def build(value):
        optimizer = AdamW(groups(0.1), 0.1, betas=(1 - value, 0.99), weight_decay=value)
        optimizer.param_groups[0]["count"] = 0
        return optimizer

    fork = forked(build, 0.25, 0.5, lambda group: group.update(lr=0.25, eps=0.25, count=7))
    expected = {"betas": (0.5, 0.99), "weight_decay": 0.5, "lr": 0.25, "eps": 0.25, "count": 7}
    assert expected.items() <= fork.param_groups[0].items()


@pytest.mark.parametrize("kind", [float, torch.tensor])
@pytest.mark.parametrize("has_note", [True, False])
def test_a_rate_that_the_code_lowered_by_hand_keeps_its_decay(kind, has_note):
    def decay(group):
        group["lr"] = group["lr"] / 100
        if not has_note:
            del group[BUILT]

    assert rates(forked(lambda lr: SGD(groups(1)[:1], kind(lr)), 0.5, 0.25, decay)) == [
        pytest.approx(0.0025)
    ]
    assert rates(forked(lambda _: SGD(groups(1)[:1], kind(0.5)), 0.5, 0.25, decay)) == [
        pytest.approx(0.005)
    ]


def test_a_scheduler_that_is_built_after_the_loading_starts_from_the_new_rate():
    state, _ = train("lambda", 0.4, range(4))
    with kept({"lr": (0.4, 0.8)}):
        optimizer = SGD(groups(0.2), 0.2)
        optimizer.load_state_dict(state[0])
        lr_scheduler.LambdaLR(optimizer, lambda t: t / 10, last_epoch=3)
    assert rates(optimizer) == pytest.approx([0.08, 0.008])


def test_an_optimiser_that_is_built_with_its_saved_rate_does_not_decay_twice():
    state, _ = train("plateau", 0.4, range(4))
    saved = state[0]["param_groups"][0]["lr"]
    with kept({"weight": (1.0, 3.0)}):
        optimizer = SGD(groups(saved), saved)
        optimizer.load_state_dict(state[0])
    assert rates(optimizer)[0] == saved < 0.1


def test_code_that_cannot_fork_saves_no_note():
    with kept({}), kept(None):
        optimizer = SGD(groups(1), 1)
        assert BUILT not in {*optimizer.param_groups[0], *Warm(optimizer, 1).state_dict()}


def test_a_class_gets_only_the_parts_that_its_parent_lacked():
    saved = {"steps": 4.0, "parts": [{"mean": 0.2}], "gone": 1}
    fresh = {"steps": 0.0, "parts": [{"mean": 0.4, "critic": [1], BUILT: "{}"}]}
    assert _with_new_parts(saved, fresh) == saved | {"parts": [{"mean": 0.2, "critic": [1]}]}

"""`impose_schedule`: our schedule sets the rates of a program that knows nothing of it."""

import json
import pickle
import shutil
from itertools import accumulate
from pathlib import Path

import pytest
import torch
from timm.optim import Adafactor
from torch.optim import SGD, lr_scheduler

from raysearch import InputError, Schedule
from raysearch._driver.counting import steps_spent_counting
from raysearch._hook import observer
from raysearch._hook.optimizers.schedule import Imposer
from raysearch._hook.patches.training import observe_libraries
from raysearch._search.schedulers.plan import plan_search
from raysearch._space.loading import load_space
from raysearch._terminal.plan import print_plan
from raysearch._worker.program.imposed import ImposedSchedule
from raysearch._worker.reading import Unreadable
from support import ROOT, drive

pytestmark = pytest.mark.usefixtures("toy")

BLOCK = {"policy": "cosine", "base_lr": 0.5, "warmup": 0.25}
RATES = [Schedule(**BLOCK).lr(update, 8) for update in range(8)]


class OnlyImposing:
    updates = 0

    def __init__(self, imposer):
        self.imposer = imposer

    def __getattr__(self, name):
        return lambda *arguments: None


@pytest.fixture
def impose(monkeypatch):
    """Starts the hook in this process, as a program's Python does. Each call is a new program."""

    def start(counted=False, start=None, **more):
        given, decided = (None, {"updates": 8}) if counted else (8, {})
        run = ImposedSchedule(Schedule(**BLOCK, **more), given, decided, 8, start)
        run.imposer = Imposer(json.loads(json.dumps(run.for_hook)))
        observe_libraries()
        monkeypatch.setattr(observer, "active", OnlyImposing(run.imposer))
        return run

    return start


def sgd(*rates, kind=SGD, **keys):
    weights = [torch.zeros((), dtype=torch.float64, requires_grad=True) for _ in rates]
    return kind([{"params": w, "lr": lr, **keys} for w, lr in zip(weights, rates, strict=True)])


def moved(optimizer, *closure):
    """Makes a step with gradients of 1, so that each weight falls by the rate really applied."""
    weights = [group["params"][0] for group in optimizer.param_groups]
    for weight in weights:
        weight.data.zero_()
        weight.grad = torch.ones_like(weight)
    optimizer.step(*closure)
    return [-weight.item() for weight in weights]


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: lr_scheduler.StepLR(o, 1, 0.1),
        lambda o: lr_scheduler.LambdaLR(o, lambda t: 0.0),
        lambda o: lr_scheduler.CyclicLR(o, [1, 0.1], [5, 2], cycle_momentum=False),
    ],
)
def test_the_ratios_hold_whatever_the_programs_scheduler_does(impose, scheduler):
    run = impose()
    optimizer = sgd(0.01, 0.001)
    own = scheduler(optimizer)
    for rate in RATES:
        assert moved(optimizer) == pytest.approx([rate, rate / 10])
        own.step()
    assert run.finish(run.imposer.updates, 8) == []


def by_hand(*rates):
    def change(optimizer):
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    return change


def then(first, second):
    return lambda optimizer: (first(optimizer), second(optimizer))[0]


@pytest.mark.parametrize(
    ("prepare", "ratio"),
    [
        (lambda o: lr_scheduler.OneCycleLR(o, [0.1, 0.001], 9), 0.01),
        (by_hand(0.1, 0.01), 0.1),
        (then(lambda o: lr_scheduler.StepLR(o, 2), by_hand(0.1, 0.01)), 0.1),
        (by_hand(0.1, 0), 0),
        (lambda o: lr_scheduler.LambdaLR(o, [lambda t: 0.5**t, lambda t: 0]), 0),
        (lambda o: lr_scheduler.LambdaLR(o, [lambda t: 1, lambda t: 0.25]), 0.25),
        (lambda o: lr_scheduler.LambdaLR(o, lambda t: t / 4), 1),
    ],
)
def test_rates_that_are_set_after_the_building_give_the_ratios(impose, prepare, ratio):
    impose()
    own = prepare(optimizer := sgd(0.1, 0.1))
    for rate in RATES:
        optimizer.state.clear()  # OneCycleLR sets a momentum
        assert moved(optimizer) == pytest.approx([rate, rate * ratio])
        if own:
            own.step()


@pytest.mark.parametrize("built", [0, 0.1])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_group_is_frozen_for_as_long_as_the_program_says(impose, built, resumes):
    impose()
    optimizer = sgd(0.1, built)
    for update, rate in enumerate(RATES):
        if update in (0, 2, 5):
            optimizer.param_groups[1]["lr"] = 0.1 if update == 2 else 0
        assert moved(optimizer) == pytest.approx([rate, rate * (2 <= update < 5)])
        if resumes:
            state, _ = optimizer.state_dict(), impose(start=1)
            (optimizer := sgd(0.1, built)).load_state_dict(state)


@pytest.mark.parametrize("rate_of", [lambda now: 0.01, lambda now: now / 10])
def test_a_group_that_is_added_later_keeps_its_ratio(impose, rate_of):
    run = impose()
    optimizer = sgd(0.1)
    for _ in range(3):
        moved(optimizer)
    rate = rate_of(optimizer.param_groups[0]["lr"])
    optimizer.add_param_group({"params": sgd(1).param_groups[0]["params"], "lr": rate})
    assert moved(optimizer) == pytest.approx([RATES[3], RATES[3] / 10])
    assert run.imposer.updates == 4


@pytest.mark.parametrize(("lr", "head"), [(0.02, {"lr": 0.02}), (0.001, {})])
def test_base_lr_goes_to_the_group_with_the_optimisers_own_rate(impose, lr, head):
    impose()
    first, second = (torch.zeros((), requires_grad=True) for _ in range(2))
    optimizer = SGD([{"params": first, "lr": lr / 10}, {"params": second, **head}], lr)
    assert moved(optimizer) == pytest.approx([RATES[0] / 10, RATES[0]])


@pytest.mark.parametrize(("main", "other", "ratio"), [(0.1, 0.4, 4), (0.001, 0.1, 1)])
def test_another_optimiser_keeps_a_factor_but_not_the_main_ones_warm_up(impose, main, other, ratio):
    impose()
    optimizers = sgd(0.1), sgd(0.1)
    by_hand(main)(optimizers[0]), by_hand(other)(optimizers[1])
    assert [moved(each)[0] for each in optimizers] == pytest.approx([RATES[0], RATES[0] * ratio])


def test_groups_that_step_one_at_a_time_share_an_update(impose):
    """DeepSpeed's ZeRO shows the optimiser one group at a time."""
    run = impose(multipliers=[1, 2])
    optimizer = sgd(0.1, 0.01)
    groups = optimizer.param_groups
    for rate in RATES:
        for group, expected in zip(groups, (rate, rate / 5), strict=True):
            optimizer.param_groups = [group]
            assert moved(optimizer) == pytest.approx([expected])
    assert run.imposer.updates == 8


def test_an_optimiser_that_finds_its_own_rate_keeps_it(impose):
    def trained():
        optimizer = Adafactor([weight := torch.ones(3, requires_grad=True)], lr=None)
        for _ in RATES:
            weight.grad = torch.ones(3)
            optimizer.step()
        return weight.tolist()

    alone, run = trained(), impose()
    assert trained() == alone
    with pytest.raises(Unreadable, match="Adafactor needs an `lr`"):
        run.finish(run.imposer.updates, 8)


def test_a_step_that_overflows_moves_the_schedule_on(monkeypatch, impose):
    run = impose(counted=True)
    monkeypatch.setattr(observer.active, "after_update", lambda _: counts.append(1), raising=False)
    monkeypatch.setattr(OnlyImposing, "updates", property(lambda _: len(counts)))
    counts, scaler, weight = [], torch.amp.GradScaler("cpu"), torch.zeros(1, requires_grad=True)
    optimizer = SGD([weight], 0.1)
    for update in range(8):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * (1 if update == 6 else torch.inf)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.item() == pytest.approx(-RATES[6])
    assert run.finish(run.imposer.updates, 8) == []


def test_optimisers_that_step_in_turn_share_an_update(impose):
    run = impose()
    generator, critic = sgd(1e-4), sgd(4e-4)
    for update, rate in enumerate(RATES):
        assert moved(critic) == pytest.approx([4 * rate])
        if update % 3 == 0:
            assert moved(generator) == pytest.approx([rate])
    assert run.imposer.updates == 8


def test_an_optimiser_that_replaces_another_continues_the_schedule(impose):
    impose()
    assert [moved(sgd(0.1))[0] for _ in RATES] == pytest.approx(RATES)


def test_subclasses_closures_tensors_and_layer_scales(impose):
    class Clipped(SGD):
        def step(self, closure=None):
            return super().step(closure)

    impose(multipliers=[1, 3])
    SGD([torch.zeros(1)])  # both classes are now wrapped
    optimizer = sgd(torch.tensor(0.0), 0.0, kind=Clipped, lr_scale=0.5)
    for rate in RATES:
        applied = moved(optimizer, lambda: optimizer.param_groups[1].update(lr=9))
        assert applied == pytest.approx([rate / 2, 3 * rate / 2])


@pytest.mark.parametrize("restores", ["state", "whole", "nothing"])
def test_a_resumed_program_continues_the_schedule(impose, restores):
    impose()
    optimizer = sgd(0.1, 0.2)
    for _ in range(3):
        moved(optimizer)
    state, whole = optimizer.state_dict(), pickle.dumps(optimizer)

    run = impose(start=3 if restores == "nothing" else 1)
    optimizer = pickle.loads(whole) if restores == "whole" else sgd(0.1, 0.2)
    if restores == "state":
        optimizer.load_state_dict(state)
    for rate in RATES[3:]:
        assert moved(optimizer) == pytest.approx([rate, 2 * rate])
    assert run.finish(run.imposer.updates, 8) == []

    impose()  # a new trial that starts from another's optimiser begins at 0 all the same
    optimizer = sgd(0.1, 0.2)
    optimizer.load_state_dict(state)
    assert moved(optimizer)[0] == pytest.approx(RATES[0])


def test_a_count_that_does_not_hold_stops_the_study(impose):
    run = impose(counted=True)
    with pytest.raises(Unreadable, match=r"no torch\.optim optimiser with a learning rate made"):
        run.finish(run.imposer.updates, 8)
    moved(sgd(0.1))
    assert run.finish(run.imposer.updates, 1) == []  # it stopped itself early
    assert "only 1 of the 8 updates" in run.finish(run.imposer.updates, 8)[0]
    with pytest.raises(Unreadable, match="made 9 updates, and the run that counted them made 8"):
        run.finish(9, 8)
    run = impose()
    moved(sgd(0.1))
    assert "impose_schedule.updates is 8" in run.finish(run.imposer.updates, 8)[0]


PROGRAM = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--starts")
open(parser.parse_args().starts, "a").write("x")
optimizer, weight = torch.optim.Optimizer(100), 0
for batches in EPOCHS:
    for batch in range(batches):
        weight -= optimizer.step()
    print("loss:", weight)
"""


@pytest.mark.parametrize(
    ("epochs", "slots", "starts", "counted_steps"),
    [((2, 2, 2, 2), 3, 1, 2), ((1, 3, 2, 2), 3, 1, 4), ((1, 1, 3, 3), 1, 2, 6)],
)
def test_a_study_counts_once_in_a_run_that_never_competes(
    tmp_path_factory, epochs, slots, starts, counted_steps
):
    log = tmp_path_factory.mktemp("log") / "starts"
    shutil.copy(ROOT / "tests" / "small_torch.py", "torch.py")
    Path("fit.py").write_text(PROGRAM.replace("EPOCHS", str(epochs)))
    schedule = BLOCK | {"policy": {"choice": ["cosine", "fixed", "linear"], "default": "cosine"}}
    keys = {"command": "python fit.py", "steps": 4, "impose_schedule": True}
    keys |= {"params": {"schedule": schedule, "starts": str(log)}}
    keys |= {"search": {"sampler": "grid", "early_stopping": False}}
    study = drive(source=load_space(keys), slots=slots)
    assert log.read_text() == "x" * (3 + starts)
    assert steps_spent_counting(study.notes) == counted_steps
    assert_all_follow_their_schedules(study, epochs)


def assert_all_follow_their_schedules(study, epochs):
    for trial in study.records:
        rates = [Schedule(**trial.params["schedule"]).lr(update, 8) for update in range(8)]
        expected = [-sum(rates[:updates]) for updates in accumulate(epochs)]
        losses = [report.metrics["loss"] for report in trial.reports]
        assert losses == pytest.approx(expected[: trial.target])


def test_all_trials_start_over_if_the_first_steps_promised_a_wrong_count(tmp_path_factory):
    shutil.copy(ROOT / "tests" / "small_torch.py", "torch.py")
    Path("fit.py").write_text(PROGRAM.replace("EPOCHS", str(epochs := (1, 1, 3, 3))))
    schedule = BLOCK | {"base_lr": {"uniform": [0.1, 1]}}
    keys = {"command": "python fit.py", "steps": 4, "impose_schedule": True}
    keys |= {"params": {"schedule": schedule, "starts": str(tmp_path_factory.mktemp("log") / "x")}}
    keys |= {"budget": {"trials": 4}}
    study = drive(source=load_space(keys), slots=2)
    assert steps_spent_counting(study.notes) > 6
    assert_all_follow_their_schedules(study, epochs)


def test_a_policy_that_nobody_named_is_not_asked_for_its_keys(caplog):
    schedule = {"base_lr": 0.5, "policy": {"choice": ["fixed", "cosine"]}}
    keys = {"command": "echo", "steps": 5, "impose_schedule": True}
    space = load_space(keys | {"params": {"schedule": schedule}})
    with caplog.at_level("INFO", "raysearch"):
        print_plan(space, plan_search(space), 0, 1)
    assert "There is no baseline" in caplog.text
    assert "updates takes 2 steps" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["params.batch-size={choice: [1, 2]}"], "batch-size is searched and changes"),
        (["params.trainer.max_epochs={randint: [1, 2]}"], "max_epochs is searched and changes"),
        (["params.warmup_epochs={randint: [1, 2]}"], None),
        (["params.epochs={randint: [1, 2]}", "impose_schedule.updates=9"], None),
        (["params.schedule=cosine"], "needs a block"),
        (["resume=[--resume]"], "finds its place by `steps`"),
        (["impose_schedule=9"], "should be true, or a block"),
        (["impose_schedule.updates=9", "params.schedule={base_lr: 1, policy: linear, hold: 10}"], "hold"),
    ],
)  # fmt: skip
def test_what_is_refused(overrides, message):
    keys = {"command": "echo", "impose_schedule": True, "params": {"schedule": BLOCK}}
    if message is None:
        Path("stored.yml").write_text(load_space(keys, overrides).to_yaml())
        assert load_space("stored.yml").settings.impose_schedule is not None
        return
    with pytest.raises(InputError, match=message):
        load_space(keys, overrides)

from dataclasses import replace

import pytest
import torch

from raysearch._space.loading import load_space
from raysearch._study.objective import Objective
from raysearch._study.trial import Report, TrialRecord
from raysearch._worker.classes.averaging import WeightAverage
from raysearch._worker.classes.class_runner import ClassRunner
from raysearch._worker.job import Job
from raysearch._worker.messages import Device
from support import contents, reports_of


def test_the_mean_covers_the_later_half_and_the_weights_come_back():
    weight = torch.nn.Parameter(torch.zeros(1, dtype=torch.bfloat16))
    average = WeightAverage(0, 8)
    average.watch(torch.optim.SGD([weight]))
    for step in range(1, 9):
        weight.data.fill_(step)
        average.after(step)
    with average.applied():
        assert weight.item() == 6.5
    assert weight.item() == 8


def test_it_sees_through_the_noise_of_a_high_rate_and_leaves_no_trace(toy):
    source = (toy / "line.py").read_text()
    (toy / "line.py").write_text(source.replace('print("evaluating")', "noise.draw()"))
    job = Job.of(load_space("line.yml", ["steps=400", "report_every=100"]), needs_metric=True)
    params = {"noise": 1, "schedule": {"policy": "fixed", "base_lr": 0.4}}
    averaged, plain = (
        reports_of(ClassRunner(each, Device()), params, 400)
        for each in (job, replace(job, averaged_at=()))
    )
    assert [contents(o.checkpoint) for o in averaged] == [contents(o.checkpoint) for o in plain]
    scores = dict(point for o in averaged for point in o.report.curves.get("averaged/loss", ()))
    assert list(scores) == [100, 200]
    assert 3 * sum(scores.values()) < sum(o.report.metrics["loss"] for o in plain[:2])


@pytest.mark.parametrize(("use", "losses"), [("best", [2, 2, 4]), ("last", [2, 4, 6])])
def test_a_rung_takes_the_better_score_and_the_end_only_the_trials_own(use, losses):
    reports = (
        Report(step=1, metrics={"loss": 5}, curves={"averaged/loss": [(1, 2)]}),
        Report(step=2, metrics={"loss": 4}, curves={"averaged/loss": [(2, 9)]}),
        Report(step=3, metrics={"loss": 6}),
    )
    trial = TrialRecord(number=0, params={}, seed=0, target=3, reports=reports)
    assert [Objective("loss", "min", use).at_rung(trial, step, 3) for step in (1, 2, 3)] == losses

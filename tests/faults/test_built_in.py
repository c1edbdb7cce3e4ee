"""Ctrl-C between two reports, for each built-in trainable."""

import pytest
import torch

import small_trainables
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.class_runner import Runner
from raysearch._worker.messages import Job, Segment


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_trainables.write_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("name", small_trainables.NAMES)
def test_it_goes_on_as_if_unbroken(name, data):
    trainable = name.split()[0]
    job = Job(
        trainable=trainable,
        folder=".",
        steps=8,
        report_every=4,
        metric=find_trainable(trainable).metric,
        needs_metric=True,
        seed=0,
        averaged_at=(4,),
        fast=True,
        compile=False,
    )
    stops = []
    runner = Runner(job, torch.device("cpu"), lambda step: step in stops)

    def run(checkpoint=None):
        params = small_trainables.params_of(name, data)
        segment = Segment(trial="t", params=params, seed=0, stop=4, checkpoint=checkpoint)
        (outcome,) = runner.run(segment)
        assert not outcome.error, outcome.output
        return outcome

    whole = run()
    stops.append(3)
    resumed = run(run().checkpoint)
    assert resumed.report.metrics == whole.report.metrics
    assert resumed.report.curves == whole.report.curves
    assert resumed.checkpoint.weights == whole.checkpoint.weights

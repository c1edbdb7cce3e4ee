"""Ctrl-C between two reports, for each built-in trainable."""

import pytest

import small_trainables
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.classes.class_runner import ClassRunner
from raysearch._worker.job import ClassJob
from raysearch._worker.messages import Device
from support import contents, segment_of


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_trainables.write_data(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("name", small_trainables.NAMES)
def test_it_goes_on_as_if_unbroken(name, data):
    trainable = name.split()[0]
    job = ClassJob(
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
    runner = ClassRunner(job, Device(), lambda step: step in stops)

    def run(checkpoint=None):
        params = small_trainables.params_of(name, data)
        results = runner.run(segment_of(params, 4, checkpoint=checkpoint))
        return next(result for result in results if hasattr(result, "checkpoint"))

    whole = run()
    stops.append(3)
    resumed = run(run().checkpoint)
    assert resumed.report.metrics == whole.report.metrics
    assert resumed.report.curves == whole.report.curves
    assert contents(resumed.checkpoint)[0] == contents(whole.checkpoint)[0]

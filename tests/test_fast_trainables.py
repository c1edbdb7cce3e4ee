"""The built-in steps under capture, on a GPU, and on two workers."""

import os
import subprocess
import sys

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import small_trainables
from raysearch import FastStep, InputError, check_trainable
from raysearch._base.nested import flatten, within
from raysearch._space.loading import load_space
from raysearch._space.recipe import changes
from raysearch._study.trial_files import Checkpoint
from raysearch._trainable.fast import precision, step_options
from raysearch._trainable.fast.step_options import StepOptions
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.classes import snapshot
from raysearch._worker.job import Job
from raysearch._worker.messages import Device
from raysearch._worker.runners import make_runner
from replay import use_tapes
from small_trainables import NAMES, first_update, params_of, set_up, started, write_data
from support import reports_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        yield write_data(tmp_path_factory.mktemp("small"))


# What differs in the trial before the reused one, and what more each model should have in use.
OTHER_TRIAL = {"schedule": {"policy": "fixed", "base_lr": 0.1}}
OTHERS = {"adagan": {"normalize_stat": True, "lr": {"kernels": 0.1, "stem": 0.1}}}
EXTRAS = {"adagan": {"lr": {"kernels": 1e-3}}, "cyclegan": {"augment": "affine"}}


@pytest.mark.parametrize("name", [*NAMES, "cyclegan instance"])
def test_a_trial_is_the_same_fresh_reused_and_paused(name, folder):
    params = params_of(name, folder) | EXTRAS.get(name, {})
    check_trainable(name.split()[0], params, other=OTHER_TRIAL | OTHERS.get(name, {}), steps=3)


FORKS = {
    "adagan": ({"loss": {"patch": 0}}, {"loss": {"patch": 0.1}, "lr": {"latents": 0.002}}),
    "cyclegan": ({}, {"loss": {"identity": 0}, "lr": {"discriminator": 0.002}}),
    "clip_classifier": ({}, {"weight_decay": 0.002}),
    "raw_detector": ({}, {"weight_decay": 0.002}),
}


@pytest.mark.parametrize("name", FORKS)
def test_a_fork_trains_with_its_own_values(name, folder, tmp_path):
    kind, steady = find_trainable(name), {"schedule": {"policy": "fixed", "base_lr": 0.01}}
    old, new = (kind.Params(**params_of(name, folder) | steady | each) for each in FORKS[name])
    before, after = old.model_dump(), new.model_dump()
    changed = {key: (flatten(before)[key], now) for key, now in changes(before, after).items()}
    assert all(within(key, kind.forkable) for key in changed)
    model = snapshot.set_up(kind, old, torch.device("cpu"), steps=4)
    snapshot.restart(model, old, 0)
    model.step(0)
    snapshot.Snapshot(model).save(checkpoint := Checkpoint(tmp_path / "a", tmp_path / "b"))
    snapshot.restart(model, new, 0)
    snapshot.restore(model, checkpoint, 1, changed)
    groups = []
    with register_optimizer_step_pre_hook(lambda each, *_: groups.extend(each.param_groups)):
        terms = model.step(1)
    assert pytest.approx(0.002) in [
        group[key] for group in groups for key in ("lr", "weight_decay")
    ]
    assert ("patch" in terms, "identity" in terms) == (name == "adagan", False)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["adagan", "cyclegan"])
def test_on_a_gpu_a_paused_trial_resumes_near_where_it_would_be(name, folder):
    overrides = ["steps=20", "report_every=10"]
    runner = make_runner(Job.of(load_space(name, overrides), needs_metric=True), Device("cuda:0"))
    half, whole = reports_of(runner, params := params_of(name, folder), 20)
    (again,) = reports_of(runner, params, 20, start=10, checkpoint=half.checkpoint)
    assert again.report.curves["train/loss"][-1] == pytest.approx(
        whole.report.curves["train/loss"][-1], rel=0.1
    )


def losses(name, folder, options, device="cpu", steps=9):
    with step_options.applied(options):
        model = started(name, folder, device)
        return [{k: v.item() for k, v in model.step(step).items()} for step in range(steps)]


def assert_the_graph_passed_its_check(options):
    assert [line for line in options.notices if "graph" in line] == []
    assert len(options.proved) == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_replayed_step_equals_an_ordinary_one(name, folder, monkeypatch):
    def as_on_a_gpu(chosen, in_step):
        return torch.arange(len(chosen)) if in_step else chosen.nonzero()[:, 0]

    graphs = use_tapes(monkeypatch)
    monkeypatch.setattr(precision, "_cpu_has_bfloat16", lambda: False)
    plain = losses(name, folder, StepOptions(fast=False), steps=2)
    monkeypatch.setattr("raysearch_trainables.raw_detector.isp.policy._rows_to_filter", as_on_a_gpu)
    replayed = losses(name, folder, options := StepOptions())
    # A fused optimiser rounds otherwise, and training magnifies that from step to step. So the
    # plain step vouches for the first update, and FastStep's own check for the replays.
    assert replayed[:2] == [pytest.approx(step, rel=1e-4, abs=1e-6) for step in plain]
    assert_the_graph_passed_its_check(options)
    assert (graphs.recorded, graphs.replayed) == (1, 2 * 3 + 1)


@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_in_bfloat16_and_channels_last_is_near_the_plain_one(
    name, folder, monkeypatch
):
    monkeypatch.setattr(FastStep, "_possible_tunings", lambda *_: {"bfloat16", "channels-last"})
    model, restart = set_up(name, folder)
    assert 0 < precision.gradient_error(model, restart, precision.TUNED) < precision.FAR_OFF


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", [*NAMES, "cyclegan instance"])
def test_on_a_gpu_the_tuned_step_agrees_with_the_plain_one(name, folder):
    model, restart = set_up(name, folder, "cuda")
    assert precision.gradient_error(model, restart, precision.TUNED) < precision.FAR_OFF
    tuned = losses(name, folder, options := StepOptions(), "cuda")
    plain = losses(name, folder, StepOptions(fast=False), "cuda", steps=3)
    assert [step["loss"] for step in tuned[:3]] == pytest.approx(
        [s["loss"] for s in plain], rel=0.05
    )
    assert_the_graph_passed_its_check(options)


@pytest.fixture(scope="module")
def workers(folder):
    command = [sys.executable, small_trainables.__file__, str(folder)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [subprocess.Popen([*command, str(rank)], env=env) for rank in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", NAMES)
def test_two_workers_make_the_update_of_one_and_stay_in_step(name, folder, workers):
    alone, (first, second) = first_update(name, folder), (found[name] for found in workers)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first["losses"], alone["losses"], rtol=1e-3, atol=1e-5)
    assert alone["gradients"]
    for ours, theirs in zip(first["gradients"], alone["gradients"], strict=True):
        assert (ours - theirs).norm() <= 0.01 * theirs.norm()


@pytest.mark.parametrize("where", small_trainables.CLIPPINGS)
def test_two_workers_that_clip_their_gradients_give_one_workers_weights(where, workers):
    weights = [small_trainables.clipped(where), *(found[where] for found in workers)]
    assert weights == pytest.approx([-1.5] * 3)  # mean gradients of 3, clipped to 1, and of 0.5


def test_workers_that_would_wait_for_each_others_batch_norm_are_refused():
    kind = find_trainable("clip_classifier")
    kind.check_workers(kind.Params(batch=7, micro_batch=2), 2)  # shards of 4 and 3: two passes each
    with pytest.raises(InputError, match="a pass more"):
        kind.check_workers(kind.Params(batch=5, micro_batch=2), 2)

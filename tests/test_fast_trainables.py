"""The built-in steps under capture, on a GPU, and on two workers."""

import os
import subprocess
import sys

import pytest
import torch

import small_trainables
from raysearch._trainable import fast_step, step_options
from replay import use_tapes
from small_trainables import NAMES, first_update, started, write_data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("torch")))
        yield write_data(tmp_path_factory.mktemp("small"))


def losses(name, folder, fast, device="cpu", steps=7):
    with step_options.applied(settings := step_options.StepOptions(fast=fast)):
        model = started(name, folder, device)
        found = [{k: v.item() for k, v in model.step(step).items()} for step in range(steps)]
    assert not [line for line in settings.notices if "graph" in line]
    return found


@pytest.mark.parametrize("name", NAMES)
def test_a_replayed_step_equals_an_ordinary_one(name, folder, monkeypatch):
    graphs = use_tapes(monkeypatch)
    monkeypatch.setattr("raysearch._trainable.fast_step._cpu_has_bfloat16", lambda: False)
    plain = losses(name, folder, fast=False, steps=2)
    as_on_a_gpu = "raysearch_trainables.raw_detector.policy._rows_to_filter"
    monkeypatch.setattr(as_on_a_gpu, lambda chosen, training: torch.arange(len(chosen)))
    replayed = losses(name, folder, fast=True)
    # A fused optimiser rounds otherwise, and training magnifies that from step to step. So the
    # plain step vouches for the first update, and the fused one without a graph for the rest.
    assert replayed[:2] == [pytest.approx(step, rel=1e-4, abs=1e-6) for step in plain]
    monkeypatch.setattr("raysearch._trainable.capture._WARM_UP", len(replayed))
    fused = losses(name, folder, fast=True)
    assert replayed == [pytest.approx(step, rel=1e-3, abs=1e-6) for step in fused]
    assert graphs.recorded == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_step_in_bfloat16_and_channels_last_is_near_the_plain_one(name, folder, monkeypatch):
    def as_on_a_gpu(update, networks, optimizers, **options):
        for network in networks:
            fast_step._channels_last(network)
        options["bfloat16_on_cpu"] = True
        return fast_step.FastStep(update, networks, optimizers, **options)

    with step_options.applied(step_options.StepOptions(fast=False)):
        plain = started(name, folder).step(0)["loss"].item()
    monkeypatch.setattr("raysearch.FastStep", as_on_a_gpu, raising=False)
    monkeypatch.setattr(fast_step, "_cpu_has_bfloat16", lambda: True)
    tuned = started(name, folder).step(0)["loss"].item()
    assert tuned == pytest.approx(plain, rel=0.03) and tuned != plain


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NAMES)
def test_on_a_gpu_the_tuned_step_agrees_with_the_plain_one(name, folder):
    tuned, plain = (losses(name, folder, fast, "cuda") for fast in (True, False))
    assert [step["loss"] for step in tuned] == pytest.approx(
        [step["loss"] for step in plain], rel=0.05
    )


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

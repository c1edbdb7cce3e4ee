"""Every built-in model from training to `predict`, with its tensors on a pretend GPU."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

import raysearch
from pretend_gpu import CUDA, WrongDevice, pretend_gpu
from raysearch._driver.local import LocalBackend
from raysearch._driver.loop import MainLoop
from raysearch._export.export import write_export
from raysearch._worker.job import Job
from raysearch._worker.messages import Device
from raysearch_trainables.cyclegan import pool
from small_trainables import NAMES, params_of, write_data
from support import driver_of

IMAGE = np.zeros((64, 64, 3), np.uint8)
# The inputs of `predict`, within the data's folder, and those of `infer`.
INPUTS = {
    "adagan": (None, 2),
    "cyclegan": ("boxes/images/val", IMAGE),
    "clip_classifier": ("clips/a", np.stack([IMAGE] * 4)),
    "raw_detector": ("boxes/images/val", IMAGE),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("small"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))


def trained(name, folder):
    """A study of one trial, which continues from a checkpoint with another rate, as a fork does."""
    params = params_of(name, folder) | {"schedule": {"policy": "fixed", "base_lr": 0.001}}
    keys = {"trainable": name.split()[0], "steps": 3, "report_every": 3, "params": params}
    keys["budget"] = {"trials": 1}
    keys["recipe"] = [{"at": 1 / 3, "params": {"schedule.base_lr": 0.002}}]
    driver = driver_of(source=keys)
    job = replace(Job.of(driver.space, True), averaged_at=(3,))
    with closing(LocalBackend(job, device=Device(str(CUDA)))) as backend:
        MainLoop(driver, backend).run(driver.next_segment())
    driver.end_run(finished=True)
    return driver.store.view()


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_trains_forks_exports_and_predicts(name, folder, tmp_path, caplog):
    files, array = INPUTS[name.split()[0]]
    with pretend_gpu() as gpu:
        study = trained(name, folder)
        (trial,) = study.trials
        assert (trial.state, trial.error, len(study.records[0].recipe)) == ("complete", None, 2)
        assert list(study.notes["decided"].values()) == ["tuned"]
        assert [record for record in caplog.records if record.levelname == "WARNING"] == []
        write_export(study, trial, tmp_path / "model")
        model, before = raysearch.load_model("model", device=CUDA), gpu.operations
        (out := tmp_path / "predictions").mkdir()
        model.predict([folder / files] if files else [], out)
        assert gpu.operations > before > 0 and any(out.iterdir())
        assert model.infer(array) is not None
        assert study.metric in model.evaluate_split("validation")


def test_a_tensor_that_a_built_in_leaves_on_the_cpu_fails_that_test(folder, monkeypatch):
    made = pool.Pool.__init__
    monkeypatch.setattr(pool.Pool, "__init__", lambda self, *args: made(self, *args[:2], "cpu"))
    with (
        pytest.raises(AssertionError, match="both the GPU and the CPU"),
        pretend_gpu(),
    ):
        trained("cyclegan", folder)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.nn.Linear(2, 2)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: (2 * x)[:1].numpy(),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
        lambda x: x.cpu() * x,
    ],
)
def test_it_refuses_what_cuda_refuses(fault):
    with pytest.raises(WrongDevice), pretend_gpu():
        fault(torch.ones(2).to(CUDA))

"""What a trial is said to need of the GPU, with a stand-in for the allocator's counter."""

from types import SimpleNamespace

import pytest
import torch

import raysearch
from raysearch._trainable.fast import gpu_memory, step_options
from raysearch._worker.classes import snapshot
from raysearch._worker.job import ClassJob
from raysearch._worker.messages import Device
from raysearch._worker.runners import make_runner
from replay import use_tapes
from support import reports_of

JOB = {"needs_metric": True, "seed": 0, "averaged_at": (), "fast": True, "compile": False}
SIZED = """
import raysearch, torch

class Sized(raysearch.Trainable):
    class Params(raysearch.Params):
        batch: int

    resettable = ("batch",)

    def reset(self, params, seed):
        self.batch, self.net = params.batch, torch.nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)
        self.fast = raysearch.FastStep(self.update, [self.net], [self.optimizer])

    def step(self, step):
        self.fast(torch.ones(self.batch, 2))

    def update(self, x):
        self.optimizer.zero_grad()
        self.net(x).mean().backward()
        self.optimizer.step()

    def evaluate(self):
        return {"loss": 1}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
"""


def test_the_peak_is_that_of_an_ordinary_step_in_every_report_of_every_trial(monkeypatch, tmp_path):
    peaks, run, steps_seen = [0], raysearch.FastStep._run, []

    def allocating(step, x):
        """As on a GPU, a replay allocates nothing, and a first step tries kernels out."""
        is_first, is_float32 = step not in steps_seen, step_options.current().precision == "float32"
        steps_seen.append(step)
        peaks.append(len(x) * 1e6 * (50 if is_first else 2 if is_float32 else 1))
        return run(step, x)

    counter = SimpleNamespace(
        max_memory_allocated=lambda: max([0, *peaks]), reset_peak_memory_stats=peaks.clear
    )
    monkeypatch.setattr(gpu_memory, "_cuda", lambda: counter)
    monkeypatch.setattr(raysearch.FastStep, "_run", allocating)
    monkeypatch.setattr(raysearch.FastStep, "_possible_tunings", lambda *_: {"bfloat16"})
    graphs = use_tapes(monkeypatch)
    (tmp_path / "sized.py").write_text(SIZED)
    keys = {"trainable": f"{tmp_path}/sized.py:Sized", "steps": 20, "report_every": 10}
    job = ClassJob(**keys, folder=".", metric="loss", **JOB)
    runner = make_runner(job, Device())
    for batch in (8, 2, 2):
        reports = reports_of(runner, {"batch": batch}, 20)
        assert [each.report.usage["peak_gpu_memory_mb"] for each in reports] == [batch] * 2
    assert graphs.recorded == 3


@pytest.mark.parametrize(("device", "collected"), [("cuda", True), ("cpu", False)])
def test_no_garbage_of_the_last_trial_is_left_for_a_loader_to_fork(device, collected, monkeypatch):
    class Cycle(raysearch.Trainable):
        def reset(self, params, seed):
            events.append("reset")

    events, model = [], Cycle()
    monkeypatch.setattr("gc.collect", lambda: events.append("collect"))
    model.device = torch.device(device)
    snapshot.restart(model, None, 0)
    assert events == ["reset", "collect"][: 1 + collected]

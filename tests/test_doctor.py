import itertools
import json
from types import SimpleNamespace

import pytest
import torch
from fake_gpus import A100, V100, install_gpus

import raysearch
from raysearch import _doctor


class Sound(raysearch.Trainable):
    @classmethod
    def sample_params(cls, folder, small):
        print("a library's chatter")
        return {}

    def reset(self, params, seed):
        self.network, self.factor = torch.nn.Linear(4, 4).to(self.device), lambda: 1
        self.optimizer = torch.optim.SGD(self.network.parameters(), 1e-3)
        self.fast = raysearch.FastStep(self.update, [], [self.optimizer])

    def step(self, step):
        return self.fast(torch.randn(4, 4))

    def update(self, x):
        self.optimizer.zero_grad()
        (loss := self.factor() * self.network(x).square().mean()).backward()
        self.optimizer.step()
        return {"loss": loss}


class Frozen(Sound):
    def reset(self, params, seed):
        super().reset(params, seed)
        self.factor = itertools.count(1).__next__


class Broken(Sound):
    def update(self, x):
        raise RuntimeError("no kernel image is available")


@pytest.fixture
def register(monkeypatch):
    def only(*kinds):
        points = [SimpleNamespace(name=kind.__name__, load=lambda k=kind: k) for kind in kinds]
        monkeypatch.setattr(_doctor, "entry_points", lambda group: points)

    monkeypatch.setenv("RAYSEARCH_SIMULATE_GRAPHS", "1")
    return only


def findings(capsys, status):
    assert _doctor.run_doctor(as_json=True) == status
    return json.loads(capsys.readouterr().out)


def test_every_built_in_agrees_with_no_download(monkeypatch, tmp_path, capsys):
    def refuse(*_):
        raise AssertionError("a connection was made")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(_doctor, "_TIMED_STEPS", 1)
    found = {each["name"]: each for each in findings(capsys, status=0)["trainables"]}
    for name in ("adagan", "clip_classifier", "cyclegan", "raw_detector"):
        assert found[name]["agrees"] and found[name]["speed_up"] > 0


def test_a_step_that_disagrees_or_fails_is_named_and_the_rest_are_still_checked(register, capsys):
    register(Broken, Frozen, Sound, raysearch.Trainable)
    broken, frozen, sound, skipped = findings(capsys, status=1)["trainables"]
    assert (broken["agrees"], frozen["agrees"], skipped["agrees"]) == (False, False, None)
    assert "no kernel image" in broken["notes"][0] and "a different update" in frozen["notes"][0]
    assert sound["agrees"] and sound["graph"]
    assert _doctor.run_doctor(as_json=False) == 1
    assert "Frozen           DISAGREES" in capsys.readouterr().out


def test_a_gpu_that_torch_cannot_use_comes_with_the_pip_command(
    register, monkeypatch, tmp_path, capsys
):
    register()
    install_gpus(monkeypatch, tmp_path, [A100, V100])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    found = findings(capsys, status=1)
    assert (found["driver"], [gpu["usable"] for gpu in found["gpus"]]) == (
        "580.65.06",
        [True, False],
    )
    _doctor.run_doctor(as_json=False)
    printed = capsys.readouterr().out
    assert "GPU 1: Tesla V100, 16384 MiB; torch cannot use it" in printed
    assert "pip install torch==" in printed and "whl/cu126" in printed

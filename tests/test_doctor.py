import itertools
import json
import time
from types import SimpleNamespace

import pytest
import torch
from fake_gpus import DISPLAY, RTX, V100, install_gpus

import raysearch
from pretend_gpu import CUDA, pretend_gpu
from raysearch._commands import doctor as _doctor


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
    install_gpus(monkeypatch, tmp_path, [V100])
    found = findings(capsys, status=1)
    assert (found["driver"], found["gpus"][0]["usable"]) == ("580.65.06", False)
    _doctor.run_doctor(as_json=False)
    printed = capsys.readouterr().out
    assert "GPU 0: Tesla V100, 16384 MiB; torch cannot use it" in printed
    assert "pip install torch==" in printed and "whl/cu126" in printed


def test_a_display_card_beside_a_usable_gpu_is_no_fault(register, monkeypatch, tmp_path, capsys):
    register()
    install_gpus(monkeypatch, tmp_path, [DISPLAY, RTX])
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(_doctor, "_kernel_error", {"cuda:0": None, "cuda:1": "no kernel"}.get)
    found = findings(capsys, status=0)
    assert (found["device"], [gpu["usable"] for gpu in found["gpus"]]) == ("cuda:0", [True, False])


@pytest.mark.parametrize(("room", "agrees", "notes"), [(2, True, 0), (1, True, 1), (0, None, 2)])
def test_a_gpu_with_little_memory_is_checked_with_a_small_model(room, agrees, notes, monkeypatch):
    class Large(Sound):
        class Params(raysearch.Params):
            needs: int

        @classmethod
        def sample_params(cls, folder, small):
            return {"needs": 1 if small else 2}

        def setup(self, params):
            if params.needs > room:
                raise torch.OutOfMemoryError

    monkeypatch.setattr(_doctor, "_clock", lambda device: time.perf_counter())
    with pretend_gpu():
        found = _doctor._examine("large", lambda: Large, CUDA)
    assert (found.agrees, len(found.notes)) == (agrees, notes)
    assert all("no room" in note for note in found.notes)

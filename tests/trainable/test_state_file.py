import numpy as np
import pytest
import safetensors.torch
import torch

from raysearch import InputError, load_checkpoint
from raysearch._trainable.readers.state_file import FrozenState, save_state
from support import cli, through_a_file


def test_nested_state_comes_back_as_it_was(tmp_path):
    tied = torch.arange(6.0).view(2, 3).T
    plain = {
        0: (1, [2.5, None, "tensor"]),
        (1, 2): {3},
        "inf": float("inf"),
        "raw": b"\0",
        "": ["dict", []],
    }
    state = {
        "a": {"b": tied},
        "a.b": tied[0].bfloat16(),
        "array": np.eye(2)[::-1],
        "n": np.int32(4),
    }
    path = tmp_path / "state.safetensors"
    save_state(state | {"plain": plain}, path)

    loaded = load_checkpoint(path)
    assert loaded["plain"] == plain
    torch.testing.assert_close(
        {key: loaded[key] for key in state if key != "array"},
        {key: state[key] for key in state if key != "array"},
    )
    assert loaded["array"].tolist() == [[0, 1], [1, 0]]
    assert type(loaded["n"]) is np.int32
    assert torch.equal(safetensors.torch.load_file(path)["a.b"], tied)


def test_a_modules_versions_survive():
    state = torch.nn.BatchNorm1d(2).state_dict()
    assert through_a_file(state)._metadata == state._metadata


def test_an_object_is_refused_by_name():
    with pytest.raises(TypeError, match=r"Linear at 'nets\.0'"):
        FrozenState({"nets": [torch.nn.Linear(1, 1)]})


def test_a_damaged_file_is_named(tmp_path):
    save_state({"w": torch.ones(99)}, tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:-9])
    with pytest.raises(InputError, match="cut"):
        load_checkpoint(tmp_path / "cut")


def test_a_frozen_state_stays_as_it_was_however_its_copies_are_used():
    frozen = FrozenState(state := {"w": torch.zeros(1), "a": np.zeros(1)})
    for copy in (state, frozen.thaw()):
        copy["w"] += 1
        copy["a"] += 1
    assert [part.item() for part in frozen.thaw().values()] == [0, 0]


def test_plain_state_needs_no_torch(tmp_path):
    code = """import pathlib, sys, numpy, raysearch
from raysearch._trainable.readers.state_file import save_state
save_state({"epoch": 3, "w": numpy.ones(2)}, pathlib.Path("f"))
print(raysearch.load_checkpoint("f"), "torch" in sys.modules)"""
    printed = cli("-c", code, python=True, cwd=tmp_path).stdout
    assert printed == "{'epoch': 3, 'w': array([1., 1.])} False\n"

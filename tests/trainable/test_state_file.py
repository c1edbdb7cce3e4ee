import numpy as np
import pytest
import safetensors.torch
import torch

from raysearch import InputError, load_checkpoint
from raysearch._trainable.state_file import dump_state, parse_state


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
    path.write_bytes(dump_state(state | {"plain": plain}))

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
    assert parse_state(dump_state(state))._metadata == state._metadata


def test_an_object_is_refused_by_name():
    with pytest.raises(TypeError, match=r"Linear at 'nets\.0'"):
        dump_state({"nets": [torch.nn.Linear(1, 1)]})


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "cut").write_bytes(dump_state({"w": torch.ones(99)})[:-9])
    with pytest.raises(InputError, match="cut"):
        load_checkpoint(tmp_path / "cut")

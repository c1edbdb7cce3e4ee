import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from raysearch import InputError, read_weights
from raysearch_trainables import photographs
from raysearch_trainables.adagan import train_starter
from raysearch_trainables.adagan.data import load_split
from raysearch_trainables.adagan.pretrained import STARTER
from raysearch_trainables.adagan.spec import Params


def photos(folder, count, first=0):
    folder.mkdir()
    for shade in range(first, first + count):
        image = np.zeros((20, 60, 3), np.uint8)
        image[:, 15:45] = shade
        Image.fromarray(image).save(folder / f"{shade:03d}.png")
    return folder


def shades(images):
    return {round((image.mean().item() + 1) * 127.5) for image in images}


@pytest.mark.parametrize(("count", "holdout", "held"), [(50, 0.2, 10), (10, 0.2, 5), (3, 0, 0)])
def test_the_split_of_centre_crops(tmp_path, count, holdout, held):
    params = Params(data=photos(tmp_path / "a", count), holdout=holdout)
    train, held_out = load_split(params, 8)
    assert len(held_out) == held
    assert shades(train) == set(range(count)) - shades(held_out)
    torch.manual_seed(5)
    assert torch.equal(load_split(params, 8)[1], held_out)


def test_a_holdout_folder_and_repeated_files(tmp_path):
    params = Params(
        data=photos(tmp_path / "a", 3), holdout=photos(tmp_path / "a/inside", 5, first=100)
    )
    shutil.copy(tmp_path / "a/001.png", tmp_path / "a/001 copy.png")
    train, held_out = load_split(params, 8)
    assert (len(train), shades(held_out)) == (3, set(range(100, 105)))


def test_too_few_images(tmp_path):
    with pytest.raises(InputError, match="leaves 1 image"):
        load_split(Params(data=photos(tmp_path / "a", 6)), 8)
    with pytest.raises(InputError, match="score needs 5"):
        load_split(Params(holdout=photos(tmp_path / "b", 2)), 8)


def test_a_data_function(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef pairs(): return [(torch.full((3, 9, 9), i / 255), 0) for i in range(9)]\ndef words(): return ['a']"
    )
    assert shades(torch.cat(load_split(Params(data=f"{tmp_path}/mine.py:pairs"), 8))) == set(
        range(9)
    )
    with pytest.raises(InputError, match="must return PIL images"):
        load_split(Params(data=f"{tmp_path}/mine.py:words"), 8)


def test_the_starter_is_small_and_never_saw_the_demo():
    assert STARTER.stat().st_size < 3_000_000
    assert photographs.DEMO not in photographs.STARTER


def test_the_starters_command_writes_a_generator_of_its_shape(tmp_path, monkeypatch):
    monkeypatch.setattr(train_starter, "STEPS", 3)
    train_starter.main(str(tmp_path / "new.safetensors"))
    new, shipped = (read_weights(path) for path in (tmp_path / "new.safetensors", STARTER))
    assert {k: v.shape for k, v in new.items()} == {k: v.shape for k, v in shipped.items()}

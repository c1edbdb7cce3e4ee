import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from raysearch import InputError
from raysearch_trainables.cyclegan import sources
from raysearch_trainables.cyclegan.domain import Domain
from raysearch_trainables.cyclegan.spec import Params
from raysearch_trainables.cyclegan.trainable import CycleGAN

SHADES = {
    "trainA": range(8),
    "trainB": range(100, 112),
    "testA": range(50, 55),
    "testB": range(200, 206),
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    for name, shades in SHADES.items():
        (tmp_path / "set" / name).mkdir(parents=True)
        for shade in shades:
            Image.new("L", (40, 50), shade).save(tmp_path / "set" / name / f"{shade:03d}.png")
    return tmp_path / "set"


def domains(data, **changes):
    params = Params(data=data, size=32, **changes)
    return [
        Domain(source, params, torch.device("cpu"))
        for source in sources.find_domains(params.data, 32)
    ]


def shades(data, **changes):
    a, b = domains(data, **changes)
    sets = (a[torch.arange(len(a))], b[torch.arange(len(b))], a.held_out, b.held_out)
    return [((images.mean((1, 2, 3)) + 1) * 127.5).round().int().tolist() for images in sets]


EXPECTED = [list(values) for values in SHADES.values()]


def test_a_folder_in_memory_or_streamed(data):
    assert shades(str(data)) == shades(str(data), memory_gb=0) == EXPECTED
    (kept, _), (streamed, _) = domains(str(data)), domains(str(data), memory_gb=0)
    assert isinstance(kept._images, torch.Tensor)
    assert isinstance(streamed._images, np.memmap)
    assert kept[torch.arange(2)].shape == (2, 3, 35, 35)


def test_a_zip_and_a_public_name(data, monkeypatch):
    archive = shutil.make_archive(data.parent / "horse2zebra", "zip", data.parent, data.name)
    assert shades(archive) == EXPECTED
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=data.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(
            sources, "PUBLIC_URL", f"http://127.0.0.1:{server.server_port}/{{}}.zip"
        )
        with pytest.raises(InputError, match="SHA256 hash"):
            shades("horse2zebra")
        digest = hashlib.sha256(Path(archive).read_bytes()).hexdigest()
        monkeypatch.setitem(sources.PUBLIC, "horse2zebra", digest)
        assert shades("horse2zebra") == EXPECTED
        server.shutdown()


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_without_test_folders_some_images_are_held_out(data, memory_gb):
    a, b, held_a, held_b = shades((str(data / "trainA"), str(data / "trainB")), memory_gb=memory_gb)
    assert (len(held_a), len(held_b)) == (5, 5)
    assert [sorted(a + held_a), sorted(b + held_b)] == EXPECTED[:2]


def test_a_folder_of_two_named_folders(data):
    for name, new in (("trainA", "horses"), ("trainB", "zebras")):
        shutil.copytree(data / name, data.parent / "two" / new)
    (data.parent / "two/studies/one").mkdir(parents=True)
    (data.parent / "two/studies/one/study.json").touch()
    assert shades(str(data.parent / "two"), holdout=0) == [*EXPECTED[:2], [], []]


def test_a_data_function(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef sets(): return torch.arange(13).byte().view(13, 1, 1, 1).expand(13, 3, 9, 9).split(7)"
    )
    a, b, held_a, held_b = shades(f"{tmp_path}/mine.py:sets")
    assert (sorted(a + held_a), sorted(b + held_b)) == (list(range(7)), list(range(7, 13)))


def test_an_epoch_covers_the_larger_domain(data):
    assert CycleGAN.steps_per_epoch(Params(data=str(data), size=32, batch=5)) == 3


def test_a_missing_or_empty_domain_shows_the_layout(data):
    for file in (data / "trainB").iterdir():
        file.unlink()
    with pytest.raises(
        InputError, match=r"no readable images in .*trainB.*Expected a folder or zip"
    ):
        domains(str(data))
    (data / "trainB").rmdir()
    with pytest.raises(InputError, match=r"has no trainB\. Expected a folder or zip"):
        domains(str(data))
    with pytest.raises(InputError, match=r"horse2zbra does not exist.*horse2zebra"):
        domains("horse2zbra")
    with pytest.raises(InputError, match="Cannot unpack"):
        domains(str(data / "trainA/000.png"))
    with pytest.raises(InputError, match=r"has 5 image\(s\) and needs 6"):
        domains((str(data / "testA"), str(data / "trainA")))


def test_a_held_out_image_is_never_trained_on_and_never_depends_on_augmentation(data):
    shutil.copy(data / "testA/050.png", data / "trainA/copy.png")
    assert shades(str(data)) == EXPECTED
    (crop, _), (affine, _) = domains(None), domains(None, augment="affine")
    assert torch.equal(crop.held_out, affine.held_out)

import cv2
import numpy as np
import pytest
import rawpy

from detection_data import catalogue, scene
from raysearch import InputError
from raysearch_trainables.files import Unreadable
from raysearch_trainables.raw_detector.labelled.decoding import decode, is_raw
from raysearch_trainables.raw_detector.spec import Sensor
from support import shared

DEEP = np.random.default_rng(0).integers(0, 65536, (12, 16, 3), np.uint16)


@pytest.mark.parametrize("name", ["a.png", "é.TIF", "a.npy"])
def test_all_16_bits_are_kept_as_upright_float32_rgb(tmp_path, name):
    path = tmp_path / name
    if path.suffix == ".npy":
        np.save(path, DEEP)
    else:
        cv2.imencode(path.suffix.lower(), DEEP[..., ::-1])[1].tofile(path)
    image = decode(path, "real", Sensor())
    assert is_raw(path) and image.dtype == np.float32
    assert np.array_equal((image * 65535).round(), DEEP)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(Unreadable):
        decode(path, "real", Sensor())


@pytest.mark.parametrize("order", ["rggb", "bggr", "grbg", "gbrg"])
def test_every_form_of_a_mosaic_gives_the_scene(tmp_path, order):
    y, x = np.mgrid[:12, :16]
    ramps = np.stack([1000 + 40 * x, 5000 + 30 * y, 9000 - 20 * x - 10 * y], 2)
    colours = np.array(["rgb".index(c) for c in order]).reshape(2, 2)[y % 2, x % 2]
    mosaic = ramps[y, x, colours].astype("<u2")
    np.save(tmp_path / "flat.npy", mosaic)
    np.save(
        tmp_path / "packed.npy", np.dstack([mosaic[r::2, c::2] for r in (0, 1) for c in (0, 1)])
    )
    mosaic.tofile(tmp_path / "bare.raw")
    cv2.imwrite(str(tmp_path / "grey.png"), mosaic)
    sensor = Sensor(order=order, black=600, white=15520, width=16, height=12)
    for path in tmp_path.iterdir():
        image = decode(path, "real", sensor)
        assert image[1:-1, 1:-1] == pytest.approx((ramps[1:-1, 1:-1] - 600) / 14920, abs=1e-6)
        assert image == pytest.approx((ramps - 600) / 14920, abs=0.003)


def test_the_two_bayer_orders_of_the_sample_give_the_same_picture():
    def rose(file, order):
        sensor = Sensor(order=order, black=600, white=15520, width=768, height=512)
        return decode(shared(f"data/camera_raw/DSC_1339_768x512_{file}.raw"), "real", sensor)

    def gap(a, b):
        # The files swap red and blue within each cell, so those two lie one diagonal step apart.
        moved = [np.roll(b[..., channel], channel - 1, (0, 1)) for channel in range(3)]
        return np.abs(a - np.dstack(moved))[2:-2, 2:-2].max()

    assert gap(rose("rggb", "rggb"), rose("bggr", "bggr")) < 1e-6
    assert gap(rose("rggb", "rggb"), rose("bggr", "rggb")) > 0.1


def test_a_camera_file_is_linear_between_its_own_levels():
    path = shared("data/camera_raw/colorchart.dng")
    image = decode(path, "real", Sensor(white=100))
    with rawpy.imread(str(path)) as raw:
        expected = ((raw.raw_image_visible.astype(float) - 2056) / (15000 - 2056)).clip(0, 1)
    assert image.dtype == np.float32
    assert np.abs(image[..., 0] - expected)[::2, ::2].max() < 3e-5
    assert np.abs(image[..., 2] - expected)[1::2, 1::2].max() < 3e-5


def test_settings_that_a_file_needs_are_asked_for(tmp_path):
    DEEP[..., 0].tofile(tmp_path / "a.raw")
    with pytest.raises(InputError, match=r"params\.raw\.width"):
        decode(tmp_path / "a.raw", "real", Sensor())
    for array, way_out in ((DEEP * 1.0, r"raw\.white"), (DEEP.transpose(2, 0, 1), "H x W x 3")):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(InputError, match=way_out):
            decode(tmp_path / "a.npy", "real", Sensor())


def test_rod_is_upright_rgb_under_its_99th_percentile(tmp_path):
    np.save(tmp_path / "a.npy", hdr := DEEP * 300.0)
    image = decode(tmp_path / "a.npy", "rod", Sensor())
    assert image.dtype == np.float32
    assert image == pytest.approx((hdr / np.percentile(hdr, 99)).clip(0, 1), abs=1e-6)
    for spark in (0, 5):
        dark = np.zeros((20, 20, 3))
        dark[0, 0, 0] = spark
        np.save(tmp_path / "a.npy", dark)
        assert np.array_equal(decode(tmp_path / "a.npy", "rod", Sensor()), dark > 0)


def test_the_kind_follows_the_files(data):
    assert catalogue(data).kind == "synthetic"
    (data.parent / "images").rename(folder := data.parent / "npy")
    for path in list(folder.rglob("*.png")):
        np.save(path.with_suffix(".npy"), scene(int(path.stem[3:]))[0] / 255)
        path.unlink()
    data.write_text("train: npy/train\nnames: [red, green]")
    assert catalogue(data).kind == "real"
    item = catalogue(data, kind="rod").splits["train"][0]
    assert (item.height, item.width, len(item.boxes)) == (60, 80, 2)
    with pytest.raises(InputError, match=r"params\.kind=real"):
        catalogue(data, kind="synthetic")

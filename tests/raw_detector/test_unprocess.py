import math

import numpy as np
import pytest
import torch

from raysearch_trainables.raw_detector.labelled.unprocess import Camera, Shots, unprocess
from raysearch_trainables.raw_detector.spec import Params


def grey(level, count=1, side=8):
    return torch.cat(
        [torch.full((count, side, side, 3), level), torch.ones(count, side, side, 1)], 3
    )


def shots(count=20_000, **params):
    torch.manual_seed(0)
    return Camera("synthetic", Params(**params)).shots(torch.rand(count, 8), torch.randn(count, 2))


def test_one_pixel_by_hand():
    uniform = torch.tensor([[1.0, 0, 0, 0, 0.2, 0.5, 0.5, 0]])
    camera = Camera("synthetic", Params(noise="off", brightness=(0.2, 0.4)))
    drawn = camera.shots(uniform, torch.tensor([[1.0, 0]]))
    made = camera.expose(torch.tensor([0.8, 0.5, 0.3]).view(1, 3, 1, 1), drawn, None)

    linear = [(0.5 - math.sin(math.asin(1 - 1.8 * v) / 3)) ** 2.2 for v in (0.8, 0.5, 0.3)]
    first = [[1.0234, -0.2969, -0.2266], [-0.5625, 1.6328, -0.0469], [-0.0703, 0.2188, 0.6406]]
    xyz = [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.072175],
        [0.0193339, 0.119192, 0.9503041],
    ]
    matrix = np.array(first) @ xyz
    expected = matrix @ linear / matrix.sum(1) * np.array([1 / 2.0, 1, 1 / 1.7]) * 0.9 * 0.3
    assert made.flatten().tolist() == pytest.approx(expected, rel=1e-4)


def test_highlights_are_not_tinted():
    one = torch.ones(1)
    bright = (0.5 - math.sin(math.asin(-0.8) / 3)) ** 2.2
    drawn = Shots(
        torch.eye(3)[None] * 0.95 / bright, torch.tensor([[0.4, 1.02, 0.6]]), one, one, one
    )
    made = unprocess(torch.ones(1, 3, 1, 1), drawn).flatten().tolist()
    assert made == pytest.approx([0.95 * 0.55, 0.95 * 1.02, 0.95 * 0.7], rel=1e-4)  # a mask of 0.25


@pytest.mark.parametrize("level", [0.2, 0.6])
@pytest.mark.parametrize("way", ["training", "validation"])
def test_the_noise_has_the_variance_stated(level, way):
    torch.manual_seed(0)
    camera, pixels = Camera("real", Params(noise=0.004)), grey(level, 64, 48)
    made = camera(pixels) if way == "training" else camera.fixed(pixels, map(str, range(64)))
    read = math.exp(2.18 * math.log(0.004) + 1.2 + 0.26**2 / 2)
    assert made.mean() == pytest.approx(level, abs=1e-3)
    assert made.var() == pytest.approx(0.004 * level + read, rel=0.01)


def test_the_draws_have_the_distributions_stated():
    drawn = shots()
    assert (drawn.shot.min(), drawn.shot.max()) == pytest.approx((1e-4, 0.012), rel=0.01)
    assert drawn.shot.median() == pytest.approx(math.sqrt(1e-4 * 0.012), rel=0.05)
    assert shots(noise="linear").shot.median() == pytest.approx(0.00605, rel=0.03)
    for made in (drawn, shots(noise=0.002)):
        residue = made.read.log() - 2.18 * made.shot.log()
        assert (residue.mean(), residue.std()) == pytest.approx((1.2, 0.26), abs=0.01)
    red, green, blue = drawn.gains.T
    assert (green.mean(), green.std()) == pytest.approx((0.8, 0.1), abs=0.003)
    for ratio, bounds in ((green / red, (1.9, 2.4)), (green / blue, (1.5, 1.9))):
        assert ratio.aminmax() == pytest.approx(bounds, abs=0.001)
    assert drawn.matrix.sum(2) == pytest.approx(torch.ones(20_000, 3), abs=1e-5)
    assert shots(5, brightness=0.5).brightness.tolist() == [0.5] * 5


def test_validation_draws_belong_to_the_image_and_training_draws_are_new():
    camera, pixels = Camera("synthetic", Params()), grey(0.5, 2)
    before = torch.get_rng_state()
    both = camera.fixed(pixels, ["dog.jpg", "naïve cat.png"])
    assert torch.equal(before, torch.get_rng_state())
    padded = torch.nn.functional.pad(pixels[:1], (0, 0, 3, 3, 1, 1))
    alone = camera.fixed(padded, ["naïve cat.png"])[0]
    assert alone[:, 1:-1, 3:-3] == pytest.approx(both[1], abs=1e-6)
    assert both[0] != pytest.approx(both[1], abs=1e-4)
    assert not alone[:, 0].any() and not camera(padded)[..., :3].any()
    assert not torch.equal(camera(pixels), camera(pixels))


def test_real_raw_is_left_alone_unless_asked():
    assert Camera("real", Params())(grey(0.25)).unique().tolist() == [0.25]
    assert Camera("real", Params(brightness=0.5))(grey(0.25)).unique().tolist() == [0.125]

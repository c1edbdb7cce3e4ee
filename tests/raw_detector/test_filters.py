import colorsys
import math

import numpy as np
import pytest
import torch

from raysearch_trainables.raw_detector.isp.filters import FILTERS, replay
from raysearch_trainables.raw_detector.isp.pipeline import STANDARD, Pipeline
from raysearch_trainables.raw_detector.isp.policy import Actor
from raysearch_trainables.raw_detector.labelled.unprocess import Camera
from raysearch_trainables.raw_detector.spec import Params, Policy

PIXEL = np.array([0.6, 0.3, 0.2])
LIGHT = PIXEL @ [0.27, 0.67, 0.06]
HUE, SATURATION, VALUE = colorsys.rgb_to_hsv(*PIXEL)
VIVID = colorsys.hsv_to_rgb(HUE, SATURATION + 0.8 * (1 - SATURATION) * 0.4, VALUE)


def apply(name, image, setting):
    image = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)
    return replay(image, [(name, torch.tensor(setting))]).permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("name", "setting", "expected"),
    [
        ("exposure", [1.0], [1, 0.6, 0.4]),
        ("gamma", [2.0], PIXEL**2),
        ("colour_matrix", [2.0, 0, 0, 1, 1, 0, -1, 1, 2], [0.6, 0.45, 0.05]),
        ("tone", [2.0, 2, 1, 1, 1, 1, 1, 1], [0.68, 0.44, 0.32]),
        ("contrast", [0.5], PIXEL * (1 + (1 - math.cos(math.pi * LIGHT)) / 2 / LIGHT) / 2),
        ("saturation", [0.25], 0.75 * PIXEL + 0.25 * np.array(VIVID)),
        ("desaturate", [0.25], 0.75 * PIXEL + 0.25 * LIGHT),
        ("white_balance", [1.0, 1.5, 0.8], PIXEL * [1, 1.5, 0.8] / (0.27 + 1.005 + 0.048 + 1e-5)),
    ],
)
def test_a_pixel_by_its_formula(name, setting, expected):
    assert apply(name, PIXEL[None, None], setting)[0, 0] == pytest.approx(expected, abs=2e-6)


def test_gamma_has_a_floor():
    assert apply("gamma", np.zeros((1, 1, 3)), [1 / 3]) == pytest.approx(0.1)


def test_sharpen_by_its_formula_with_the_border_unchanged():
    image = np.random.default_rng(0).uniform(0.4, 0.6, (3, 3, 3))
    expected = image.copy()
    expected[1, 1] = 3 * image[1, 1] - 2 * (image.sum((0, 1)) + 4 * image[1, 1]) / 13
    assert apply("sharpen", image, [3.0]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("y", "x"), [(8, 9), (0, 1), (15, 17)])
def test_denoise_by_its_formula_reflecting_at_the_edges(y, x):
    image = np.random.default_rng(0).random((16, 18, 3))
    wide = np.pad(image, ((7, 7), (7, 7), (0, 0)), "reflect")
    grey = wide @ [0.299, 0.587, 0.114]
    places = [(y + 7 + i, x + 7 + j) for i in range(-5, 6) for j in range(-5, 6)]
    patches = [grey[i - 2 : i + 3, j - 2 : j + 3] for i, j in places]
    weights = [math.exp(-np.linalg.norm(patch - patches[60]) / 0.4) for patch in patches]
    expected = np.average([wide[place] for place in places], 0, weights)
    assert apply("denoise", image, [0.4])[y, x] == pytest.approx(expected, abs=1e-5)


def test_the_order_ranges_and_costs():
    assert tuple(FILTERS) == Params().filters
    assert [kind.cost for kind in FILTERS.values()] == [1.7, 2, 1.9, 6.3, 10, 2.7, 2.1, 2, 1.9, 1.7]
    ranges = [(-3.5, 3.5), (1 / 3, 3), (-2, 2), (0, 10), (0, 1), (0.5, 2), (-1, 1), (0, 1), (0, 1)]
    for kind, ends in zip(FILTERS.values(), [*ranges, np.exp([-0.5, 0.5])], strict=True):
        found = kind.bound(torch.tensor([[-30.0], [30.0]]).expand(2, kind.size))
        assert found[:, -1].tolist() == pytest.approx(ends, abs=1e-5)
    assert found[:, 0].tolist() == [1, 1]  # white balance holds red


@pytest.mark.parametrize("name", FILTERS)
def test_values_and_gradients_are_finite_at_black_and_white(name):
    levels, outputs = torch.cartesian_prod(
        torch.tensor([0, 0.5, 1]), torch.tensor([-30.0, 0, 30])
    ).T
    image = levels.view(-1, 1, 1, 1).repeat(1, 3, 12, 12).requires_grad_()
    outputs = outputs[:, None].repeat(1, FILTERS[name].size).requires_grad_()
    made = FILTERS[name].apply(image, FILTERS[name].bound(outputs))
    made.sum().backward()
    assert all(tensor.isfinite().all() for tensor in (made, image.grad, outputs.grad))


def test_the_colour_matrix_starts_at_the_identity_and_survives_a_zero_sum():
    assert FILTERS["colour_matrix"].bound(torch.zeros(1, 9)) == pytest.approx(
        torch.eye(3).view(1, 9), abs=1e-6
    )
    assert np.isfinite(apply("colour_matrix", np.ones((1, 1, 3)), [1.0, -1, 0] * 3)).all()


def test_the_fixed_pipeline_brings_back_the_picture():
    patches = torch.tensor([[0.95] * 3, [0.5] * 3, [0.7, 0.3, 0.2], [0.2, 0.5, 0.7]])
    picture = patches.T.view(1, 3, 2, 2).repeat_interleave(32, 2).repeat_interleave(32, 3)
    camera = Camera("synthetic", Params(noise="off"))
    raw = camera.expose(picture, camera.shots(torch.full((1, 8), 0.5), torch.zeros(1, 2)), None)
    assert (raw - picture).abs().mean() > 0.4
    with torch.no_grad():
        fixed, untrained = Pipeline(STANDARD)(raw)[0], Pipeline(FILTERS)(raw)[0]
    assert (fixed - picture).abs().mean() < 0.1
    assert (fixed - untrained).abs().max() < 0.05
    assert torch.equal(Pipeline(())(raw)[0], raw)


@pytest.mark.parametrize("make", [lambda: Pipeline(FILTERS), lambda: Actor(FILTERS, Policy())])
def test_a_recipe_replays_what_the_isp_did(make):
    images = torch.rand(2, 3, 16, 16) / 4
    with torch.no_grad():
        made, recipes = (isp := make().eval())(images)
        assert torch.equal(isp.process(images), made)
    assert replay(images[1], recipes[1]) == pytest.approx(made[1], abs=1e-4)

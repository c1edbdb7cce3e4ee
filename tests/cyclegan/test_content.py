"""The content measure, on a ladder of corruptions and on changes that a translation may make."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from raysearch_trainables.cyclegan.content import Structure
from raysearch_trainables.photographs import demo_domains

SIDE = 64
PLACES = torch.arange(SIDE)


def blurred(images, factor):
    return F.interpolate(F.avg_pool2d(images, factor), images.shape[-1], mode="bilinear")


def noisy(images, deviation):
    return images + deviation * torch.randn(
        images.shape, generator=torch.Generator().manual_seed(0)
    )


def striped(images, amplitude):
    return images + amplitude * (PLACES // 4 % 2 * 2 - 1)


def checkered(images, amplitude):
    return images + amplitude * ((PLACES[:, None] // 2 + PLACES // 2) % 2 * 2 - 1)


def shifted(images, pixels):
    return images.roll(pixels, 3)


def faded(images, factor):
    return images / factor


def canvas(images):
    weave = torch.sin(2.1 * PLACES)
    return (images + 1) * (1 + 0.1 * weave[:, None] * weave) - 1


def striped_in_the_middle(images):
    middle = (PLACES - SIDE / 2).abs() < SIDE / 5
    return torch.where(middle[:, None] & middle, striped(images, 0.6), images)


@pytest.fixture(scope="module")
def images():
    return demo_domains(SIDE, 16)[0] * 2 - 1


@pytest.mark.parametrize(
    ("corrupt", "rungs"),
    [
        (blurred, (2, 4, 8)),
        (noisy, (0.1, 0.5, 1)),
        (striped, (0.1, 0.3, 0.6)),
        (checkered, (0.1, 0.4, 1)),
        (shifted, (1, 2, 4)),
        (faded, (3, 10, 30)),
    ],
)
def test_each_rung_of_damage_loses_more(images, corrupt, rungs):
    structure = Structure(images)
    kept = [1, *(structure.kept(corrupt(images, rung).clamp(-1, 1)) for rung in rungs)]
    assert all(worse < better - 0.03 for better, worse in pairwise(kept)), kept
    assert kept[2] < 0.75 and kept[3] < 0.5, kept


@pytest.mark.parametrize(
    ("change", "least"),
    [
        (lambda x: x, 1),
        (lambda x: x.roll(1, 1), 0.99),
        (lambda x: -x, 0.99),
        (lambda x: x.mean(1, keepdim=True).expand_as(x), 0.95),
        (lambda x: 0.6 * x - 0.4, 0.9),
        (lambda x: (x * 6).round() / 6, 0.9),
        (canvas, 0.9),
        (striped_in_the_middle, 0.8),
    ],
    ids=["same", "hue", "negative", "grey", "dusk", "poster", "canvas", "zebra"],
)
def test_a_change_of_colour_or_texture_is_forgiven(images, change, least):
    assert Structure(images).kept(change(images).clamp(-1, 1)) >= least


def test_an_output_that_ignores_its_input_keeps_nothing(images):
    structure = Structure(images)
    assert structure.kept(images.flip(0)) < 0.05
    assert structure.kept(torch.zeros_like(images)) == 0


@pytest.mark.parametrize("side", [36, 128])
def test_blur_is_seen_at_any_size(side):
    images = demo_domains(side, 8)[0] * 2 - 1
    assert 0.3 < Structure(images).kept(blurred(images, 4)) < 0.8

import math

import pytest
import torch
import torch.nn.functional as F

from raysearch_trainables.cyclegan.augment import crop_and_flip, warp
from raysearch_trainables.cyclegan.inception import InceptionScorer, load_inception
from raysearch_trainables.cyclegan.networks import Discriminator, Generator, initialise
from raysearch_trainables.cyclegan.pool import Pool
from raysearch_trainables.cyclegan.score import Scorer
from raysearch_trainables.cyclegan.spec import DiscriminatorShape, GeneratorShape
from raysearch_trainables.photographs import demo_domains


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(network):
    return sum(p.numel() for p in network.parameters())


@pytest.mark.parametrize(
    ("shape", "total"),
    [({}, 11_378_179), ({"blocks": 6}, 7_837_699), ({"width": 32, "padding": "zero"}, 2_850_563)],
)
def test_generator_counts(shape, total):
    with torch.device("meta"):
        assert count(Generator(GeneratorShape(**shape), "instance")) == total


@pytest.mark.parametrize(("pad_last", "side"), [(True, 30), (False, 29)])
def test_the_patchgan(pad_last, side):
    judge = Discriminator(DiscriminatorShape(pad_last=pad_last), "instance")
    assert count(judge) == 2_764_737
    assert judge(torch.zeros(1, 3, 256, 256)).shape == (1, 1, side, side)


@pytest.mark.parametrize("upsampling", ["transposed", "bilinear"])
@pytest.mark.parametrize("sides", [(37, 50), (1, 3), (64, 64)])
def test_any_size_comes_back_as_it_went_in(sides, upsampling):
    network = Generator(GeneratorShape(width=4, blocks=1, upsampling=upsampling), "instance")
    assert network(torch.rand(1, 3, *sides)).shape == (1, 3, *sides)


def test_bilinear_upsampling_leaves_no_checkerboard():
    def pattern(upsampling):
        """The share of the output's variance that is a fixed pattern with a period of 4 px."""
        network = Generator(GeneratorShape(width=8, blocks=1, upsampling=upsampling), "instance")
        initialise(network, "normal")
        made = network(demo_domains(64, 8)[0] * 2 - 1).detach()
        phases = F.pixel_unshuffle(made.unsqueeze(2), 4).mean((0, 3, 4))
        return (phases.var(1) / made.var((0, 2, 3))).max()

    assert pattern("bilinear") < 0.01 < 0.1 < pattern("transposed")


def test_initial_weights():
    network = Generator(GeneratorShape(width=16, blocks=1), "batch")
    initialise(network, "normal")
    state = network.state_dict()
    assert state["model.7.weight"].std().item() == pytest.approx(0.02, rel=0.05)
    assert state["model.8.weight"].mean().item() == pytest.approx(1, abs=0.01)
    assert "model.7.bias" not in state


def test_a_generator_with_a_skip_starts_at_the_identity():
    network, x = (
        Generator(GeneratorShape(width=4, blocks=1, skip=True), "instance"),
        torch.rand(1, 3, 8, 8),
    )
    initialise(network, "normal")
    torch.testing.assert_close(network(x), 0.99 * x)


def through(pool, values):
    return pool.exchange(torch.tensor(values).float().view(-1, 1, 1, 1).expand(-1, 3, 1, 1))[
        :, 0
    ].flatten()


def test_the_pools_odds():
    pool = Pool(10, 1, torch.device("cpu"))
    assert through(pool, range(10)).tolist() == list(range(10))
    given = torch.arange(10, 4010)
    returned = through(pool, given.tolist())
    old = returned != given
    assert old.float().mean().item() == pytest.approx(0.5, abs=0.03)
    # A kept image leaves with chance 1/2 x 1/10 at each draw, and only once.
    assert (given - returned)[old].mean().item() == pytest.approx(20, rel=0.1)
    assert sorted([*returned.tolist(), *pool.images[:, 0].flatten().tolist()]) == list(range(4010))
    assert through(Pool(0, 1, torch.device("cpu")), [1, 2]).tolist() == [1, 2]


def test_crops_are_exact_and_cover_every_place_and_both_sides():
    image = torch.arange(36.0).view(1, 1, 6, 6)
    crops = crop_and_flip(image.expand(400, 3, 6, 6), 4)
    windows = [image[0, 0, y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    assert {str(c[1].tolist()) for c in crops} == {
        str(v.tolist()) for w in windows for v in (w, w.flip(1))
    }


def test_the_warp_stays_in_its_ranges():
    ramp = torch.linspace(-1, 1, 33).expand(500, 3, 33, 33)
    out = warp(ramp)[:, 0]
    dx, dy = (out[:, 16, 17] - out[:, 16, 16]) * 16, (out[:, 17, 16] - out[:, 16, 16]) * 16
    zoom, degrees = 1 / dx.hypot(dy), (dy / dx).atan().abs() * 180 / math.pi
    assert [zoom.min().item(), zoom.max().item(), degrees.max().item()] == pytest.approx(
        [0.8, 1.2, 16], rel=0.02
    )
    assert (dx < 0).float().mean().item() == pytest.approx(0.5, abs=0.07)
    assert warp(torch.ones(9, 3, 8, 8)).min() > 0.999  # edges are repeated, not filled


def sepia(images):
    return (images / 2 + 0.5).mean(1, keepdim=True) ** torch.tensor([0.6, 0.85, 1.3]).view(
        3, 1, 1
    ) * 2 - 1


def test_a_real_translation_beats_copying_and_ignoring():
    photographs, prints = (domain * 2 - 1 for domain in demo_domains(64, 64))
    colour, more, other = photographs[::2], photographs[1::2], prints[::2]
    toned = sepia(more)  # so that the right answer is known both ways
    scorer = Scorer("timm/resnet18.a1_in1k", [colour, toned])
    real, copied = scorer([sepia(colour), more]), scorer([colour, toned])
    constant = scorer([toned[:1].expand_as(colour), colour[:1].expand_as(colour)])
    grey = scorer([torch.zeros_like(colour)] * 2)
    unrelated = scorer([x[torch.randperm(len(x))] for x in (other, more)])
    assert copied["gap"] == copied["gap_untranslated"] == pytest.approx(1)
    assert real["content_a_to_b"] > 0.95 and constant["content_a_to_b"] < 0.1
    assert real["gap"] < 0.4
    assert min(constant["gap"], grey["gap"]) > 1
    assert unrelated["gap"] > 0.85


def test_fid_and_kid_through_torch_fidelity(tmp_path, monkeypatch):
    from torch_fidelity.feature_extractor_inceptionv3 import (
        FeatureExtractorInceptionV3 as Inception,
    )

    with monkeypatch.context() as patch:  # the library cannot make itself without weights
        patch.setattr(Inception, "load_state_dict", lambda *_: None)
        torch.save({}, tmp_path / "none.pth")
        network = Inception("x", ["2048"], tmp_path / "none.pth")
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    torch.save(network.state_dict(), tmp_path / "random.pth")
    a, b = torch.rand(5, 3, 8, 8) * 0.2, F.avg_pool2d(-torch.rand(5, 3, 16, 16), 2)
    (features,) = load_inception(tmp_path / "random.pth")(torch.zeros(1, 3, 8, 8).byte())
    assert features.shape == (1, 2048)
    monkeypatch.setattr("raysearch_trainables.cyclegan.inception._FEATURES", "64")  # for speed
    scores = InceptionScorer(tmp_path / "random.pth", [a, b])([b, b])
    assert abs(scores["fid_a_to_b"]) < scores["fid_b_to_a"] / 100
    assert scores["kid_a_to_b"] < scores["kid_b_to_a"]
    assert scores["fid"] == pytest.approx((scores["fid_a_to_b"] + scores["fid_b_to_a"]) / 2)

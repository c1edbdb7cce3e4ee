import pytest
import torch
from torchvision.transforms.functional import gaussian_blur

from raysearch_trainables.adagan.data import load_split
from raysearch_trainables.adagan.score import Scorer
from raysearch_trainables.adagan.spec import Params
from raysearch_trainables.distances import kernel_distance
from support import shared


@pytest.fixture(scope="module", params=["demo", "sunflowers"])
def scoring(request):
    params = Params(
        data=shared("data/fewshot_sunflower") if request.param == "sunflowers" else None
    )
    train, held_out = load_split(params, 48)
    return Scorer(params.score_network, train, held_out), train, held_out


def test_real_ranks_ahead_of_blurred_and_blurred_ahead_of_noise(scoring):
    scorer, train, _ = scoring
    torch.manual_seed(0)
    pixels = train.flatten(2)[:, :, torch.randperm(48 * 48)].view_as(train)
    real, soft, blurred = (
        scorer(x)["kid"]
        for x in (train, gaussian_blur(train, 5, 0.7), gaussian_blur(train, 9, 1.5))
    )
    assert real < soft < blurred
    for noise in (
        torch.rand_like(train) * 2 - 1,
        (0.3 * torch.randn_like(train)).clamp(-1, 1),
        pixels,
    ):
        assert blurred < scorer(noise)["kid"]


def test_grain_and_sharpening_cannot_pass_for_real_detail(scoring):
    scorer, train = scoring[0], scoring[1][:16]
    grain = torch.randn(train.shape, generator=torch.Generator().manual_seed(0))

    def kid(images, sharpening=0, noise=0):
        edges = images - gaussian_blur(images, 5, 1.0)
        return scorer((images + sharpening * edges + noise * grain).clamp(-1, 1))["kid"]

    real, soft = kid(train), gaussian_blur(train, 7, 1.0)
    assert real < kid(train, sharpening=2) < kid(train, sharpening=6)
    assert real < kid(train, noise=0.03) < kid(train, noise=0.1)
    # Sharpening gives a blurred image some of its real edges back. Grain gives it nothing.
    assert real < kid(soft, sharpening=2) < kid(soft) < kid(soft, noise=0.1)


def test_one_image_over_and_over_scores_badly(scoring):
    scorer, train, _ = scoring
    collapsed = scorer(train[:1].repeat(25, 1, 1, 1))
    assert collapsed["diversity"] == 0
    assert collapsed["kid"] > scorer(gaussian_blur(train, 5, 0.7))["kid"]


def test_copies_are_told_from_new_images(scoring):
    scorer, train, held_out = scoring
    copied, new = scorer(gaussian_blur(train, 5, 0.7)), scorer(held_out)
    assert copied["copies"] > 0.9
    assert new["copies"] < 0.5
    assert copied["novelty"] < 0.5 < new["novelty"]


def test_the_distance_by_hand():
    # Across: (3 + 1 + 4 + 2) / 4. Within: 1 and 2.
    samples, real = torch.tensor([[3.0], [4.0]]), torch.tensor([[0.0], [2.0]])
    assert kernel_distance(samples, real) == (2 * 2.5 - 1 - 2) / 2

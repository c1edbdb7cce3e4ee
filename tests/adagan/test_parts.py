import math

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision

from raysearch import InputError, read_weights
from raysearch_trainables.adagan import losses
from raysearch_trainables.adagan.discriminator import DepthwiseHalving, PatchDiscriminator
from raysearch_trainables.adagan.sampling import draw_latents, interpolate
from raysearch_trainables.adagan.spec import Params
from raysearch_trainables.features import Features


def test_the_fitted_sampler_has_the_latents_mean_and_covariance():
    learned = torch.tensor([[5.0, 0], [7, 1], [9, 5]])
    z = draw_latents(learned, Params(spread=0.5), 50_000, seed=0)
    torch.testing.assert_close(z.mean(0), learned.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(z.T.cov(), learned.T.cov() / 4, atol=0.05, rtol=0)


def test_the_prior_samplers():
    truncated, normal = (
        draw_latents(torch.ones(2, 100), Params(sampler=name), 1000, seed=0)
        for name in ("truncated", "normal")
    )
    assert truncated.abs().max() <= 0.5
    assert truncated.std() == pytest.approx(
        0.2839, abs=0.003
    )  # a unit normal, cut and not rescaled
    assert normal.std() == pytest.approx(0.5, abs=0.005)


def test_interpolation_includes_both_ends():
    rows = interpolate(torch.arange(12.0)[:, None]).view(5, 10)
    assert (rows[:, 0].tolist(), rows[:, -1].tolist()) == ([0, 1, 2, 3, 4], [5, 6, 7, 8, 9])
    assert interpolate(torch.arange(2.0)[:, None]).shape == (10, 1)


def test_the_latent_prior_against_loops():
    z = torch.randn(3, 4)
    torch.manual_seed(0)
    d = [
        [math.dist(a, b) ** 2 for b in draws]
        for draws in [torch.randn(30, 4).tolist()]
        for a in z.tolist()
    ]
    expected = sum(map(min, d)) / 3 + sum(map(min, zip(*d, strict=True))) / 30
    torch.manual_seed(0)
    assert losses.latent_prior(z).item() == pytest.approx(expected, rel=1e-5)


def test_smoothness_of_a_linear_map():
    z = torch.randn(2, 1, requires_grad=True)
    images = 3 * z[:, :, None, None].expand(2, 3, 4, 4)
    assert losses.smoothness(images, z, batch=2).item() == pytest.approx((3 / 4) ** 2)


@pytest.mark.parametrize("squared", [False, True])
def test_the_perceptual_loss_ignores_a_networks_scale(squared):
    def loss(scale):
        return losses.perceptual(
            [torch.tensor([3.0]) * scale],
            [torch.tensor([2.0]) * scale],
            torch.tensor([2.0]) * scale,
            squared,
            False,
        )

    assert loss(1) == loss(255) == (0.25 if squared else 0.5)


def test_adaptive_weights_survive_a_loss_of_zero():
    same = torch.ones(2, requires_grad=True)
    losses.perceptual([same], [torch.ones(2)], torch.ones(1), False, True).backward()
    assert same.grad.isfinite().all()


def test_the_discriminator_gives_one_logit_a_patch():
    assert PatchDiscriminator(False)(torch.zeros(2, 3, 64, 64)).shape == (2, 1, 4, 4)


def test_the_depthwise_layer_is_torchs():
    layer, x = DepthwiseHalving(4), torch.randn(2, 4, 7, 6)
    torch.testing.assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, 2, 1, groups=4))


def test_the_discriminators_losses():
    critic = PatchDiscriminator(wasserstein=True)
    critic.layers = torch.nn.Identity()
    reals, fakes = torch.full((2, 1, 1, 1), 3.0), torch.ones(2, 1, 1, 1)
    assert critic.loss(reals, fakes) == 3 - 1 + 1000 * 0.5**2
    assert critic.generator_loss(fakes) == 1
    critic.wasserstein = False
    bce = math.log1p(math.exp(-3)) + math.log1p(math.e)
    assert critic.loss(reals, fakes).item() == pytest.approx(
        bce + 1000 * (0.5 / (1 + math.e**3)) ** 2
    )
    assert critic.generator_loss(fakes).item() == pytest.approx(math.log1p(1 / math.e))


def test_a_timm_network_by_name_or_from_a_file(tmp_path):
    safetensors.torch.save_file(
        read_weights("timm/resnet18.a1_in1k"), tmp_path / "resnet18.safetensors"
    )
    x = torch.rand(1, 3, 32, 32)
    by_name = Features("timm/resnet18.a1_in1k", "shallow")(x)
    assert [layer.shape[-1] for layer in by_name] == [16, 8, 4]
    torch.testing.assert_close(
        Features(str(tmp_path / "resnet18.safetensors"), "shallow")(x), by_name
    )
    with pytest.raises(InputError, match="no network called 'resnet19'"):
        Features("resnet19", "shallow")


def test_caffes_vgg16_gets_bgr_in_0_to_255(tmp_path):
    vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    names = [f"conv{a}_{b + 1}" for a, n in enumerate((2, 2, 3, 3, 3), 1) for b in range(n)]
    convs = zip(names, (m for m in vgg if isinstance(m, torch.nn.Conv2d)), strict=True)
    arrays = {f"{n}/{k}": p.detach() for n, c in convs for k, p in (("W", c.weight), ("b", c.bias))}
    np.savez(tmp_path / "vgg.npz", **arrays)
    x = torch.rand(1, 3, 16, 16)
    bgr = x.flip(1) * 255 - torch.tensor([103.939, 116.779, 123.68]).view(3, 1, 1)
    layers = Features(str(tmp_path / "vgg.npz"), "shallow")(x * 2 - 1)
    torch.testing.assert_close(
        [layers[0], layers[-1]], [vgg[:2](bgr), vgg[:23](bgr)], atol=1e-3, rtol=1e-4
    )


def test_torchvisions_vgg16_from_a_file(tmp_path):
    vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    torch.save(vgg.state_dict(prefix="features."), tmp_path / "any.pth")
    x = torch.rand(1, 3, 16, 16)
    layers = Features(str(tmp_path / "any.pth"), "shallow")(x * 2 - 1)
    assert [layer.shape[1] for layer in layers] == [64] * 2 + [128] * 2 + [256] * 3 + [512] * 3
    normalised = torchvision.transforms.functional.normalize(
        x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    )
    torch.testing.assert_close(layers[-1], vgg[:23](normalised))

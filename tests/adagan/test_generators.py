import numpy as np
import pytest
import torch
from pytorch_pretrained_biggan import BigGAN, BigGANConfig

import public_weights as public
from raysearch import InputError
from raysearch_trainables.adagan import pretrained
from raysearch_trainables.adagan.architectures import published
from raysearch_trainables.adagan.pretrained import load_generator
from raysearch_trainables.adagan.spec import Params


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def count(parameters):
    return sum(p.numel() for p in parameters)


@pytest.mark.parametrize(
    ("family", "size", "latent", "total", "adapted"),
    [
        ("sngan", 128, 128, 41_996_931, 11_904),
        ("biggan", 256, 140, 82_097_604, 2_642_688 + 2 * 1536),
        ("biggan", 128, 120, 70_433_988, 2 * 148 * 7_392 + 2 * 1536),
    ],
)
def test_parameter_counts(family, size, latent, total, adapted):
    with torch.device("meta"):
        generator = published(family, size)
    added = generator.added()
    assert count(p for key, p in generator.named_parameters() if key not in added) == total
    assert count(generator.groups()["scale_shift"].values()) == adapted
    assert (generator.size, generator.latent) == (size, latent)


def save(weights, path):
    np.savez(path, **weights) if path.suffix == ".npz" else torch.save(weights, path)
    return str(path)


@pytest.mark.parametrize(
    ("make", "run", "name", "label"),
    [
        (public.chainer_sngan, public.run_chainer_sngan, "g.npz", None),
        (public.chainer_sngan, public.run_chainer_sngan, "g.npz", 3),
        (public.chainer_biggan, public.run_chainer_biggan, "g.npz", 3),
        (public.ajbrock, public.run_ajbrock, "G_ema.pth", 3),
    ],
)
def test_a_public_layout_draws_what_its_definition_does(tmp_path, make, run, name, label):
    """With no label, SNGAN's class tables must be the identity, and not class 0's."""
    weights, z = make(), torch.randn(3, 6)
    generator = load_generator(Params(weights=save(weights, tmp_path / name)))
    generator.start(label, False)
    expected = run(weights, z, label)
    assert 0.1 < expected.std() < 0.9
    for _ in range(2):  # spectral norm is folded once, so a second pass changes nothing
        torch.testing.assert_close(generator(z), expected, atol=2e-4, rtol=0)


PAIRS = {128: (16, 8, 4, 2, 1), 256: (16, 8, 8, 4, 2, 1), 512: (16, 8, 8, 4, 2, 1, 1)}


def makers_biggan_deep(layers, attention=8):
    """Theirs, narrowed, with its spectral vectors settled and every stored value made distinct."""
    config = BigGANConfig(
        channel_width=8, num_classes=10, layers=layers, attention_layer_position=attention
    )
    model = BigGAN(config)
    for key, value in model.state_dict().items():
        if key.endswith(("running_vars", "bn.weight", "gamma")):
            value.uniform_(0.5, 1.5)
        elif key.endswith(("running_means", "bn.bias")):
            value.normal_(std=0.2)
    with torch.no_grad():
        for _ in range(3):
            model(torch.randn(1, 128), torch.eye(10)[:1], 0.4)
    return model.eval()


def paired(size):
    outputs = PAIRS[size]
    return [
        layer
        for a, b in zip((16, *outputs), outputs, strict=False)
        for layer in ((False, a, a), (True, a, b))
    ]


@pytest.mark.parametrize("size", PAIRS)
@torch.no_grad()
def test_biggan_deep_against_its_makers_code(tmp_path, size):
    theirs, z = makers_biggan_deep(paired(size)), torch.randn(2, 128) * 0.4
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    ours = load_generator(Params(weights=str(tmp_path), stored_truncation=0.4))
    ours.start(7, False)
    expected = theirs(z, torch.eye(10)[[7, 7]], 0.4)
    assert expected.shape == (2, 3, size, size)
    assert 0.1 < expected.std() < 0.9
    torch.testing.assert_close(ours(z), expected, atol=1e-4, rtol=0)

    with torch.device("meta"):
        random = published("biggan-deep", size, 8).state_dict()
    shapes = {key: value.shape for key, value in ours.state_dict().items()}
    assert {key: value.shape for key, value in random.items()} == shapes | {
        "embedding": (1000, 128)
    }


def test_biggan_deep_follows_its_config_and_blends_rows_by_nearness(tmp_path):
    theirs = makers_biggan_deep([(True, 16, 8), (True, 8, 4), (True, 4, 2), (True, 2, 1)], 2)
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text(theirs.config.to_json_string())
    ours, rows = (
        load_generator(Params(weights=str(tmp_path), stored_truncation=0.405)),
        theirs.generator.bn.running_means,
    )
    assert ours.size == 64
    torch.testing.assert_close(ours.head_norm.mean, 0.75 * rows[20] + 0.25 * rows[21])


def test_names_point_where_the_makers_package_does():
    from pytorch_pretrained_biggan.model import PRETRAINED_MODEL_ARCHIVE_MAP

    assert PRETRAINED_MODEL_ARCHIVE_MAP.items() <= pretrained.NAMED.items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda w: {"conv1.weight": w["linear.weight"]},
            r"1 tensors \(conv1.weight.*no known layout.*Chainer's SNGAN",
        ),
        (
            lambda w: {k: v for k, v in w.items() if k != "blocks.1.0.conv2.bias"},
            r"blocks.1.conv2.bias' is missing.*ajbrock",
        ),
        (
            lambda w: w | {"linear.bias": torch.ones(3)},
            r"shape \(3,\) in the weights but \(512,\).*ajbrock",
        ),
        (lambda w: {"latents": w["linear.weight"]}, "raysearch export"),
    ],
)
def test_weights_that_do_not_fit_say_what_was_found(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_generator(Params(weights=save(change(public.ajbrock()), tmp_path / "g.pth")))


def test_the_weights_decide_the_size():
    with pytest.raises(InputError, match="is a SNGAN of 48 px"):
        load_generator(Params(size=128))
    with pytest.raises(InputError, match="one of 32, 64"):
        load_generator(Params(weights="random", architecture="biggan", size=100))

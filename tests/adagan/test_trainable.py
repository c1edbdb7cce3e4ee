import hashlib

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from public_weights import chainer_sngan
from raysearch import InputError
from raysearch._space.loading import load_space
from raysearch_trainables.adagan.spec import Params
from raysearch_trainables.adagan.trainable import AdaGAN
from support import reports_of, runner_for, through_a_file

SMALL = {
    "weights": "random",
    "size": 16,
    "width": 4,
    "max_images": 11,
    "batch": 4,
    "score_samples": 25,
}
ALL_TERMS = {"loss": {"patch": 0.1, "smoothness": 10}, "lr": {"kernels": 1e-3}}


def make(steps=10, **base):
    gan = AdaGAN()
    gan.device, gan.steps = torch.device("cpu"), steps
    gan.setup(Params(**base))
    return gan


@pytest.fixture(scope="module")
def gan():
    return make(**SMALL)


def train(gan, steps=3, **changes):
    torch.manual_seed(0)
    gan.reset(Params(**SMALL | changes), 0)
    return [gan.step(step) for step in range(steps)]


def moved(gan):
    return {
        key
        for key, value in gan.generator.state_dict().items()
        if not torch.equal(value, gan.pretrained[key])
    }


def test_a_report_has_the_grids_and_each_groups_rate():
    runner = runner_for(load_space("adagan", ["steps=4", "report_every=4"]))
    (whole,) = reports_of(runner, SMALL | ALL_TERMS, 4)
    assert set(whole.pictures) == {"samples", "reconstructions", "interpolations"}
    rates = {
        name: dict(points)[3]
        for name, points in whole.report.curves.items()
        if name.startswith("lr/")
    }
    first = {
        "latents": 0.03,
        "scale_shift": 0.03,
        "stem": 1e-7,
        "kernels": 1e-3,
        "discriminator": 5e-4,
    }
    assert rates == pytest.approx({f"lr/{name}": rate * 0.2**3 for name, rate in first.items()})


def test_the_loss_is_the_weighted_sum_of_six_terms(gan):
    weights = {
        "pixel": 2,
        "perceptual": 3,
        "latent": 0.01,
        "regulariser": 5,
        "patch": 7,
        "smoothness": 1e4,
    }
    last = {name: value.item() for name, value in train(gan, loss=weights)[-1].items()}
    assert all(last[name] > 0 for name in weights)
    assert last["loss"] == pytest.approx(
        sum(weights[name] * last[name] for name in weights), rel=1e-5
    )


@pytest.mark.parametrize(
    ("changes", "endings"),
    [
        ({"lr": {"stem": 0}}, ("adapt.scale", "adapt.shift")),
        ({"lr": {"stem": 0}, "adapt": "shift"}, ("adapt.shift",)),
        ({"lr": {"stem": 1e-3}, "adapt": "scale"}, ("adapt.scale", "stem.weight", "stem.bias")),
    ],
)
def test_frozen_tensors_stay_bit_identical_and_out_of_the_checkpoint(gan, changes, endings):
    train(gan, **changes)
    expected = {key for key in gan.pretrained if key.endswith(endings)}
    assert moved(gan) == gan.state_dict()["generator"].keys() == expected


@pytest.mark.parametrize("family", ["biggan", "biggan-deep"])
def test_biggans_train_their_own_groups_and_export_what_they_draw(family):
    base = SMALL | {
        "architecture": family,
        "size": 32,
        "lr": {"stem": 0},
        "loss": {"smoothness": 1},
    }
    gan = make(**base)
    train(gan, steps=0, **base)
    assert gan.generator.class_vector.var().item() == pytest.approx(0.002, rel=0.4)
    last = train(gan, **base)[-1]
    expected = {key for key in gan.pretrained if "adapt." in key} | {"class_vector"}
    assert moved(gan) == gan.state_dict()["generator"].keys() == expected
    assert last["regulariser"] < 0.01  # the class vector alone
    assert_export_draws_the_same(gan)


@pytest.mark.parametrize("changes", [{"normalize_stat": True}, {"start_class": 3}])
def test_an_export_folds_in_sngans_options(tmp_path, changes):
    np.savez(tmp_path / "g.npz", **chainer_sngan())
    base = SMALL | {"weights": str(tmp_path / "g.npz")}
    gan = make(**base)
    train(gan, **base | changes)
    assert_export_draws_the_same(gan)


def assert_export_draws_the_same(gan):
    state = through_a_file(AdaGAN.export(gan.params, gan.state_dict()))
    loaded = AdaGAN()
    loaded.device = gan.device
    loaded.load_export(gan.params, state, 0)
    torch.testing.assert_close(loaded._render(loaded.latents), gan._render(gan.latents))


def test_a_checkpoint_names_its_base_by_hash(tmp_path):
    np.savez(tmp_path / "g.npz", **chainer_sngan())
    base = SMALL | {"weights": str(tmp_path / "g.npz")}
    gan = make(**base)
    train(gan, **base)
    state = gan.state_dict()
    assert state["base"]["sha256"] == hashlib.sha256((tmp_path / "g.npz").read_bytes()).hexdigest()
    np.savez(tmp_path / "g.npz", **chainer_sngan())
    with pytest.raises(InputError, match="Put the original weights back"):
        AdaGAN.export(gan.params, state)


def test_kernels_train_at_their_own_rate_and_the_stems_bias_at_the_stems(gan):
    train(gan, steps=1, lr={"kernels": 1e-3, "stem": 1e-4})
    now = gan.generator.state_dict()
    change = {key: (now[key] - gan.pretrained[key]).abs().max().item() for key in now}
    # Adam's first step is as long as the rate.
    assert [
        change[key] for key in ("head.weight", "stem.bias", "adapt.scale", "head_norm.weight")
    ] == pytest.approx([1e-3, 1e-4, 0.03, 0], rel=1e-2)


def test_micro_batches_give_the_whole_batchs_gradient(gan):
    def gradient(micro_batch):
        train(
            gan,
            1,
            micro_batch=micro_batch,
            latent_noise=0,
            latent_init="normal",
            loss={"smoothness": 1e4},
        )
        return {key: p.grad.clone() for key, p in gan.trained.items()}

    torch.testing.assert_close(gradient(3), gradient(None), rtol=1e-3, atol=1e-5)


def test_the_discriminator_makes_the_steps_asked_for(gan):
    train(gan, steps=2, loss={"patch": 1}, discriminator_steps=3, adversarial="wasserstein")
    assert {int(state["step"]) for state in gan.critic_optimizer.state.values()} == {6}
    with pytest.raises(ValidationError, match="adversarial"):
        Params(adversarial="hinge")


def test_standardised_statistics_replace_the_regulariser(gan):
    assert train(gan, normalize_stat=True)[-1]["regulariser"] == 0
    scale, shift = gan.generator.adapt.values()
    assert [
        scale.mean().item(),
        scale.std(correction=0).item(),
        shift.std(correction=0).item(),
    ] == pytest.approx([1, 0.2, 0.15], abs=0.01)


def test_evaluation_changes_nothing_and_no_loss_weight_enters_it(gan):
    train(gan, steps=0, latent_init="normal")
    scores = gan.evaluate()
    gan.pictures()
    assert moved(gan) == set()
    train(gan, steps=0, latent_init="normal", loss={"pixel": 9, "perceptual": 0})
    assert gan.evaluate() == scores
    assert scores.keys() == AdaGAN.metrics.keys()


def test_a_model_that_copies_is_flagged(gan):
    assert gan.warnings({"copies": 0.1, "diversity": 0.8}) == []
    assert "It copies: 90%" in gan.warnings({"copies": 0.9, "diversity": 0.8})[0]


def test_multipliers_must_fit_the_groups():
    with pytest.raises(InputError, match="latents, scale_shift, stem, kernels"):
        AdaGAN.check(Params(**SMALL, schedule={"multipliers": [1, 2]}), "kid")


def test_no_holdout_is_for_training_only():
    params = Params(**SMALL, holdout=0)
    with pytest.raises(InputError, match="raysearch train"):
        AdaGAN.check(params, "kid")
    assert "11 images to train on and 0 held out" in AdaGAN.check(params, None)[0]


def test_the_starter_learns_the_demo():
    params = load_space("adagan").defaults
    gan = make(steps=400, **params)
    torch.manual_seed(0)
    gan.reset(Params(**params), 0)
    gan.step(0)
    before = gan.evaluate()
    for step in range(1, 50):
        gan.step(step)
    after = gan.evaluate()
    assert after["reconstruction"] < before["reconstruction"] / 2
    assert after["kid"] < before["kid"] / 1.5

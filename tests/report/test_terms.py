import pytest

from raysearch._report.analysis.terms import find_terms
from raysearch._space.params.tree import Range


@pytest.mark.parametrize(
    ("parameter", "curves", "expected"),
    [
        ("loss.latent", ["train/loss", "train/latent", "kid"], ["train/latent"]),
        ("lambda_L1", ["G_GAN", "G_L1", "D_real"], ["G_L1"]),
        ("model.klWeight", ["val_kl", "kl_loss", "kl_loss_of_prior"], ["kl_loss"]),
        ("box", ["val/box_loss", "train/box_loss"], ["train/box_loss"]),
        ("ent_coef", ["loss"], [None]),
        ("lr.latent", ["train/latent"], []),
        ("weight_decay", ["train/decay", "loss"], []),
        ("depth", ["depth", "loss"], []),
    ],
)
def test_a_weight_is_paired_with_the_term_of_its_name(parameter, curves, expected):
    path = tuple(parameter.split("."))
    leaf = Range(name=parameter, path=path, written=(), kind="uniform", low=0, high=1)
    assert [*find_terms([leaf], curves).weights.values()] == expected

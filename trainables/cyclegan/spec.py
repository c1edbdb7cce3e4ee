"""CycleGAN's parameters and metrics. It imports no torch, so a file is checked at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

import raysearch


class GeneratorShape(raysearch.Params):
    """The architecture of the generators."""

    width: int = Field(default=64, ge=1)
    blocks: int = Field(default=9, ge=1)
    padding: Literal["reflect", "zero"] = "reflect"
    skip: bool = False
    """Add the output to the input, so that it starts near the identity. Not in the paper."""
    upsampling: Literal["transposed", "bilinear"] = "transposed"
    """The paper's transposed convolutions leave a checkerboard until they are well trained."""


class DiscriminatorShape(raysearch.Params):
    """The architecture of the discriminators."""

    width: int = Field(default=64, ge=1)
    halvings: int = Field(default=3, ge=1, le=3)
    """3 sees patches of 70 px, 2 of 34 px, and 1 of 16 px."""
    normalise: bool = True
    pad_last: bool = True
    """False as in the narrow variant, which gives 29 x 29 scores at 256 px and not 30 x 30."""


class Rates(raysearch.Params):
    """The learning rates that differ from the schedule's."""

    discriminator: float | None = Field(default=None, ge=0)
    """By default the schedule's base_lr, which is the generators' rate."""


class LossWeights(raysearch.Params):
    """The weight of each term of the loss."""

    adversarial: float = Field(default=1, ge=0)
    cycle: float = Field(default=10, ge=0)
    cycle_b: float | None = Field(default=None, ge=0)
    """For B to A and back, if it is to differ from `cycle`."""
    identity: float = Field(default=0.5, ge=0)
    """As a share of the cycle weight."""
    discriminator: float = Field(default=0.5, gt=0)


class Prediction(raysearch.Params):
    """The settings of `raysearch predict`."""

    direction: Literal["a_to_b", "b_to_a"] | None = None
    """By default a_to_b, or the one direction that the weights have."""


class Params(raysearch.Params):
    """The parameters of CycleGAN."""

    data: str | tuple[str, str] | None = None
    """A folder or zip with trainA and trainB, two folders, a public set, or my_data.py:function."""
    holdout: float = Field(default=0.1, ge=0, lt=1)
    """The share kept for scoring (at least 5 images), where there are no test folders."""
    size: int = Field(default=256, ge=32, multiple_of=4)
    weights: str | None = None
    """To start from: official checkpoints (a file or their folder), or an export."""
    generator: GeneratorShape = GeneratorShape()
    discriminator: DiscriminatorShape = DiscriminatorShape()
    norm: Literal["instance", "batch"] = "instance"
    init: Literal["normal", "xavier", "orthogonal", "kaiming"] = "normal"
    augment: Literal["crop", "affine"] = "crop"
    enlarge: float = Field(default=1.12, ge=1, le=4)
    """How much larger than `size` an image is made before it is cropped."""
    crop: int | None = Field(default=None, ge=32)
    """The side of a training crop, if it is to be less than `size`."""
    resize: Literal["bicubic", "bilinear"] = "bicubic"
    memory_gb: float = Field(default=2, ge=0)
    """A domain that is larger once decoded streams from disk."""
    batch: int = Field(default=1, ge=1)
    schedule: raysearch.Schedule = raysearch.Schedule(policy="linear", base_lr=2e-4, hold=0.5)
    lr: Rates = Rates()
    loss: LossWeights = LossWeights()
    adversarial: Literal["least_squares", "bce"] = "least_squares"
    pool: int = Field(default=50, ge=0)
    score_network: str = "timm/resnet18.a1_in1k"
    score_images: int = Field(default=100, ge=5)
    """The most held-out images of each domain that are scored."""
    inception: bool | Path = False
    """Also report Inception FID and KID: true, or the path of torch-fidelity's weights."""
    predict: Prediction = Prediction()


class Spec(raysearch.Trainable):
    """CycleGAN's parameters and metrics, without its training code."""

    Params = Params
    metric, mode = "gap", "min"
    metrics: ClassVar[Mapping[str, str]] = {
        "gap": "min",
        "distance_a_to_b": "min",
        "distance_b_to_a": "min",
        "content_a_to_b": "max",
        "content_b_to_a": "max",
        "gap_untranslated": "min",
        **{f"{name}{way}": "min" for name in ("fid", "kid") for way in ("", "_a_to_b", "_b_to_a")},
    }
    score_version = 2
    scored_on = ("data", "holdout", "size", "resize", "score_network", "score_images")
    resettable = tuple(
        Params.model_fields.keys()
        - {*scored_on, "weights", "augment", "enlarge", "memory_gb", "inception"}
    )
    forkable = ("schedule", "lr", "loss")
    resume_only = ("training",)

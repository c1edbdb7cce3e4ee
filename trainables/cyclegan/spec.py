"""CycleGAN's parameters and metrics. It imports no torch, so a file is checked at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

import raysearch


class GeneratorShape(raysearch.Params):
    """The architecture of the generators."""

    width: int = Field(default=64, ge=1)
    """The channels of its first layer."""
    blocks: int = Field(default=9, ge=1)
    """The number of residual blocks."""
    padding: Literal["reflect", "zero"] = "reflect"
    """How its convolutions pad."""
    skip: bool = False
    """Add the output to the input, so that it starts near the identity. Not in the paper."""
    upsampling: Literal["transposed", "bilinear"] = "transposed"
    """The paper's transposed convolutions leave a checkerboard until they are well trained."""


class DiscriminatorShape(raysearch.Params):
    """The architecture of the discriminators."""

    width: int = Field(default=64, ge=1)
    """The channels of its first layer."""
    halvings: int = Field(default=3, ge=1, le=3)
    """3 sees patches of 70 px, 2 of 34 px, and 1 of 16 px."""
    normalise: bool = True
    """Whether it has normalisation layers."""
    pad_last: bool = True
    """False as in the narrow variant, which gives 29 x 29 scores at 256 px and not 30 x 30."""


class Rates(raysearch.Params):
    """The learning rates that differ from the schedule's."""

    discriminator: float | None = Field(default=None, ge=0)
    """The discriminators' rate. By default, it is `schedule.base_lr`."""


class LossWeights(raysearch.Params):
    """The weight of each term of the loss."""

    adversarial: float = Field(default=1, ge=0)
    """The weight of the generators' adversarial loss."""
    cycle: float = Field(default=10, ge=0)
    """The weight of the error after translating there and back."""
    cycle_b: float | None = Field(default=None, ge=0)
    """That weight for B to A and back, if it is to differ from `cycle`."""
    identity: float = Field(default=0.5, ge=0)
    """The weight of the identity loss, as a share of the cycle weight."""
    discriminator: float = Field(default=0.5, gt=0)
    """The weight of the discriminators' own loss."""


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
    """The side of the images, in pixels."""
    weights: str | None = None
    """To start from: official checkpoints (a file or their folder), or an export."""
    generator: GeneratorShape = GeneratorShape()
    discriminator: DiscriminatorShape = DiscriminatorShape()
    norm: Literal["instance", "batch"] = "instance"
    """The kind of normalisation in the networks."""
    init: Literal["normal", "xavier", "orthogonal", "kaiming"] = "normal"
    """How the weights start."""
    augment: Literal["crop", "affine"] = "crop"
    """`crop` enlarges, crops and flips an image. `affine` turns, flips and zooms it."""
    enlarge: float = Field(default=1.12, ge=1, le=4)
    """How much larger than `size` an image is made before it is cropped."""
    crop: int | None = Field(default=None, ge=32)
    """The side of a training crop, if it is to be less than `size`."""
    resize: Literal["bicubic", "bilinear"] = "bicubic"
    """How images are resized."""
    memory_gb: float = Field(default=2, ge=0)
    """A domain that is larger once decoded streams from disk."""
    batch: int = Field(default=1, ge=1)
    """The number of images of each domain in one update."""
    schedule: raysearch.Schedule = raysearch.Schedule(policy="linear", base_lr=2e-4, hold=0.5)
    """The learning-rate schedule, whose `base_lr` is the rate of the generators."""
    lr: Rates = Rates()
    loss: LossWeights = LossWeights()
    adversarial: Literal["least_squares", "bce"] = "least_squares"
    """The form of the adversarial loss."""
    pool: int = Field(default=50, ge=0)
    """The number of earlier translations that the discriminators also train on."""
    score_network: str = "timm/resnet18.a1_in1k"
    """The network in whose features the distance to a domain is measured."""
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

"""The few-shot GAN's parameters and metrics. It imports no torch, so a file is checked at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

import raysearch


class Rates(raysearch.Params):
    """Each group's first rate; all follow the schedule's shape, and 0 freezes a group."""

    latents: float | None = Field(default=None, ge=0)
    """The rate of the latents. By default, it is `schedule.base_lr`."""
    kernels: float = Field(default=0, ge=0)
    """The rate of the convolutions, which the paper leaves frozen."""
    class_vector: float = Field(default=1e-3, ge=0)
    """The rate of BigGAN's one new class."""
    stem: float = Field(default=1e-7, ge=0)
    """The rate of the first, linear layer."""
    discriminator: float = Field(default=5e-4, ge=0)
    """The rate of the patch discriminator."""


class LossWeights(raysearch.Params):
    """The weight of each term of the loss."""

    pixel: float = Field(default=1, ge=0)
    """The weight of the mean absolute error of the pixels."""
    perceptual: float = Field(default=1, ge=0)
    """The weight of the error in a network's early features, as a share of their size."""
    latent: float = Field(default=0.1, ge=0)
    """The weight that keeps the learned latents near a unit normal."""
    regulariser: float = Field(default=0.02, ge=0)
    """The weight that keeps the scales and shifts, or the class vector, near their start."""
    patch: float = Field(default=0, ge=0)
    """The weight of the adversarial loss on patches."""
    smoothness: float = Field(default=0, ge=0)
    """The weight that penalises the image's slope in its latent."""


class Prediction(raysearch.Params):
    """The settings of `raysearch predict`."""

    count: int = Field(default=25, ge=1)
    """How many samples `raysearch predict` writes."""
    seed: int = Field(default=0, ge=0)
    """The seed of those samples."""


class Params(raysearch.Params):
    """The parameters of the few-shot GAN."""

    data: Path | None = None
    """A folder of images, or my_data.py:function. By default, views of a bundled photograph."""
    max_images: int = Field(default=100, ge=2)
    """How many images to read, in name order."""
    holdout: float | Path = 0.2
    """The share of images kept for scoring (at least 5 of them), or a folder of others."""
    weights: str = "starter"
    """starter, random, biggan-deep-256, a file, a folder, a URL or a Hugging Face name."""
    architecture: Literal["sngan", "biggan", "biggan-deep"] | None = None
    """The family of random weights, at its published size. By default, a small SNGAN."""
    size: int | None = Field(default=None, ge=8)
    """The side of the images, for random weights. Pretrained weights bring their own."""
    width: int | None = Field(default=None, ge=1)
    """The channels of the last block, for random weights."""
    stored_truncation: float = Field(default=0.5, ge=0, le=1)
    """Picks which of BigGAN-deep's stored statistics serve for training and sampling."""
    start_class: int | None = Field(default=None, ge=0)
    """A pretrained class to start from. The paper starts from none."""
    batch: int = Field(default=25, ge=1)
    """The number of images in one update."""
    micro_batch: int | None = Field(default=None, ge=1)
    """The most images in one pass; a larger batch is accumulated."""
    schedule: raysearch.Schedule = raysearch.Schedule(
        policy="step", base_lr=0.03, gamma=0.2, step_size=0.3
    )
    """The learning-rate schedule, whose `base_lr` is the rate of the scales and shifts."""
    lr: Rates = Rates()
    loss: LossWeights = LossWeights()
    adapt: Literal["both", "scale", "shift"] = "both"
    """Which of scale and shift train."""
    normalize_stat: bool = False
    """Standardise scale and shift over channels, in place of the regulariser."""
    latent_init: Literal["zero", "normal"] = "zero"
    """How the latents start."""
    latent_noise: float = Field(default=0.01, ge=0)
    """The deviation of the noise added to each latent in each step."""
    adaptive_pixel: bool = False
    """Divide the pixel loss by its own value."""
    perceptual_network: str = "timm/resnet18.a1_in1k"
    """The network of the perceptual loss: a timm model, vgg16, or a local file."""
    perceptual_error: Literal["absolute", "squared"] = "absolute"
    """How the features' error is measured."""
    adaptive_perceptual: bool = False
    """Divide each layer's perceptual loss by its own value."""
    adversarial: Literal["bce", "wasserstein"] = "bce"
    """The form of the loss on patches."""
    discriminator_steps: int = Field(default=1, ge=1)
    """The discriminator's updates for each of the generator's."""
    sampler: Literal["fitted", "truncated", "normal"] = "fitted"
    """New latents come from a Gaussian fitted to the learned ones, or from the prior."""
    spread: float = Field(default=1, gt=0)
    """Scales the deviation of the fitted sampler."""
    truncation: float = Field(default=0.5, gt=0)
    """The bound of the truncated sampler; the deviation of the normal one."""
    score_network: str = "timm/resnet50.a1_in1k"
    """The network whose late layers kid is measured on."""
    score_samples: int = Field(default=64, ge=25)
    """The number of samples that kid is measured on."""
    predict: Prediction = Prediction()

    @field_validator("holdout", mode="before")
    @classmethod
    def _share_or_folder(cls, value: Any) -> Any:
        if isinstance(value, int | float) and not 0 <= value < 1:
            raise ValueError(f"must be a share from 0 to below 1, or a folder, but is {value}")
        return value


class Spec(raysearch.Trainable):
    """The few-shot GAN's parameters and metrics, without its training code."""

    Params = Params
    metric, mode = "kid", "min"
    metrics: ClassVar[Mapping[str, str]] = {
        "kid": "min",
        "reconstruction": "min",
        "diversity": "max",
        "novelty": "max",
        "copies": "min",
    }
    scored_on = (
        "data",
        "max_images",
        "holdout",
        "weights",
        "size",
        "score_network",
        "score_samples",
    )
    resettable = tuple(
        Params.model_fields.keys()
        - {*scored_on, "architecture", "width", "stored_truncation", "perceptual_network"}
    )
    forkable = ("schedule", "lr", "loss", "latent_noise")
    resume_only = ("training",)

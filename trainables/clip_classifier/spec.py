"""The classifier's parameters and metrics. It imports no torch, so a file is checked at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

import raysearch

from .sources import listed_paths


class Strengths(raysearch.Params):
    """The strength of each augmentation. 0 turns it off."""

    jitter: float = Field(default=0.3, ge=0, lt=1)
    """Brightness, contrast, saturation and gamma each take a factor within this much of 1."""
    hue: float = Field(default=0.1, ge=0, le=0.5)
    """The largest shift, in turns."""
    crop: float = Field(default=0.1, ge=0, lt=1)
    """The largest share of the area that is cut away."""
    perspective: float = Field(default=3, ge=0, le=25)
    """The largest shear, and turn about each axis, in degrees."""
    flip: float = Field(default=0.5, ge=0, le=1)
    """The chance of a left-right flip."""
    erase: float = Field(default=0.5, ge=0, le=1)
    """The chance of each of two small grey boxes."""


class LossWeights(raysearch.Params):
    """The weight of each term of the loss."""

    frame: float = Field(default=0.5, ge=0)
    """The weight of the binary cross-entropy of every frame."""
    maximum: float = Field(default=0.5, ge=0)
    """The weight of that of each class's largest logit over time."""

    @model_validator(mode="after")
    def _not_both_zero(self) -> Self:
        if not (self.frame or self.maximum):
            raise ValueError("frame and maximum are both 0, so nothing would train. Raise one.")
        return self


class Params(raysearch.Params):
    """The parameters of the clip classifier."""

    data: str | None = None
    """A folder of class folders, a CSV or JSON list, or my_data.py:function."""
    group: str | None = None
    """A column, such as the camera. Clips that share its value stay in one split."""
    holdout: float = Field(default=0.2, ge=0, lt=1)
    """The share that ranks trials, where the data names no validation split."""
    test_holdout: float = Field(default=0.2, ge=0, lt=1)
    """The share kept for `raysearch evaluate`, where the data names no splits."""
    mode: Literal["rgb", "flow", "rgbd"] = "rgb"
    """The input: colours, Farnebäck's optical flow, or colours with the dark channel."""
    size: int = Field(default=112, ge=32)
    """The short side of the frames, and the side of a training crop."""
    frames: int = Field(default=16, ge=2)
    """The length of the window that the network sees. A shorter clip loops."""
    stride: int = Field(default=1, ge=1)
    """Keep one frame in so many."""
    network: str = "timm/resnet18.a1_in1k"
    """A timm image network, or a video network of torchvision such as s3d."""
    weights: str | None = None
    """To start from, in place of the network's published weights: a file or an export."""
    augment: Strengths = Strengths()
    batch: int = Field(default=8, ge=1)
    """The number of clips in one update."""
    micro_batch: int | None = Field(default=None, ge=1)
    """Accumulate a batch's gradient over parts of this size, which batch norm sees singly."""
    schedule: raysearch.Schedule = raysearch.Schedule(
        policy="multistep", base_lr=0.1, gamma=0.1, milestones=(0.25, 0.75)
    )
    """The learning-rate schedule, whose `base_lr` is the rate of SGD."""
    weight_decay: float = Field(default=1e-6, ge=0)
    """The weight decay of SGD."""
    loss: LossWeights = LossWeights()


class Spec(raysearch.Trainable):
    """The clip classifier's parameters and metrics, without its training code."""

    Params = Params
    metric, mode = "f_ranked", "max"
    metrics: ClassVar[Mapping[str, str]] = {
        "f_ranked": "max",
        "f_score": "max",
        "accuracy": "max",
        "brier": "min",
    }
    scored_on = ("data", "group", "holdout", "test_holdout")
    resettable = ("frames", "augment", "batch", "micro_batch", "schedule", "weight_decay", "loss")
    forkable = ("schedule", "weight_decay", "loss", "augment")
    resume_only = ("optimizer", "scheduler")

    @classmethod
    def data_paths(cls, params: Any) -> list[Path]:
        return listed_paths(params.data)

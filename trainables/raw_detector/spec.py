"""The RAW detector's parameters and metrics. It imports no torch, so a file is checked at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

import raysearch

from ..files import exists
from .labelled.layout import find_layout

FilterName = Literal[
    "exposure",
    "gamma",
    "colour_matrix",
    "sharpen",
    "denoise",
    "tone",
    "contrast",
    "saturation",
    "desaturate",
    "white_balance",
]
Positive = Annotated[float, Field(gt=0)]
Size = Annotated[int, Field(ge=64, multiple_of=32)]


class Sensor(raysearch.Params):
    """What a RAW file does not say of itself. Camera files need none of it."""

    order: Literal["rggb", "bggr", "grbg", "gbrg"] | None = None
    """The Bayer order. By default rggb, except that a one-channel PNG or TIFF is taken as grey."""
    black: float = Field(default=0, ge=0)
    """The value of a pixel that got no light."""
    white: float | None = Field(default=None, gt=0)
    """The value of a saturated pixel. By default, the largest of 8 or 16 bits, or 1 for floats."""
    width: int | None = Field(default=None, ge=2)
    """The width of headerless mosaics, which need `height` too."""
    height: int | None = Field(default=None, ge=2)
    """The height of headerless mosaics."""

    @model_validator(mode="after")
    def _levels_rise(self) -> Self:
        if self.white is not None and self.white <= self.black:
            raise ValueError(f"white ({self.white:g}) must be above black ({self.black:g}).")
        return self


class Loading(raysearch.Params):
    """The settings of data loading and augmentation."""

    augment: bool = False
    """Shift, scale, jitter the colours and flip."""
    mosaic: bool | None = None
    """Four images in one. By default with `augment`, for the srgb and real kinds."""
    quad: bool = False
    """Each four samples become one image of twice the side."""
    rect: bool = False
    """Batch images of like shape with little padding. They are then not shuffled."""
    stride: int = Field(default=32, ge=32, multiple_of=32)
    """The sides of a `rect` batch are multiples of this."""
    pad: float = Field(default=0, ge=0)
    """Added to the sides of a `rect` batch, in strides."""
    image_weights: bool = False
    """Draw images with rare classes more often."""
    cache: Literal["none", "ram", "disk"] = "none"
    """Where to keep the resized images."""
    limit: int = Field(default=0, ge=0)
    """If above 0, only so many files of each split."""
    single_class: bool = False
    """Merge all classes into one."""
    half_split: bool = False
    """Train on the first half of the training files, and validate on the rest."""
    workers: int = Field(default=8, ge=0)
    """The most processes that prepare batches."""


class Network(raysearch.Params):
    """The architecture of the built-in detector."""

    backbone: str = "timm/resnet18.a1_in1k"
    """A timm model or its weights file, or darknet53. `weights` brings its own."""
    pretrained: bool = True
    """Whether a timm backbone starts from its published weights."""
    width: int | None = Field(default=None, ge=16, multiple_of=4)
    """The channels of the head's deepest level. By default half the backbone's, at most 512."""
    resize: bool = True
    """Whether a detector of torchvision or Hugging Face resizes images as its library does."""


class Policy(raysearch.Params):
    """The settings of the adaptive ISP's reinforcement learning."""

    length: int = Field(default=5, ge=1, le=20)
    """How many filters an image gets."""
    discount: float = Field(default=1, ge=0, le=1)
    """The discount of later rewards. 0 makes each choice greedy, as in the authors' code."""
    critic: bool = True
    """Whether a critic estimates the later rewards."""
    exploration: float = Field(default=0.05, ge=0, le=1)
    """The share of each choice's probability that is spread over all filters."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    """The dropout in the policy's network."""
    pool: int = Field(default=128, ge=1)
    """The number of half-processed images that the policy trains on."""
    max_gradient: float = Field(default=1e-5, gt=0)
    """The norm at which the actor's and the critic's gradients are each clipped."""


class Penalties(raysearch.Params):
    """The weight of each penalty in the actor's reward."""

    reuse: float = Field(default=1, ge=0)
    """The policy's penalty for using a filter twice."""
    entropy: float = Field(default=0.05, ge=0)
    """Its penalty for being sure too early, which fades to 0."""
    cost: float = Field(default=0, ge=0)
    """Its penalty for the running time of a filter. The paper uses 0.01."""
    overflow: float = Field(default=1, ge=0)
    """Its penalty for values that exceed white."""


class LossWeights(raysearch.Params):
    """The weight of each term of the detector's loss.

    The defaults give each detector its own loss, so twice a default doubles that term.
    """

    box: float = Field(default=0.05, ge=0)
    """The weight of the error in the boxes' positions."""
    objectness: float = Field(default=1, ge=0)
    """The weight of the error in whether there is an object."""
    classes: float = Field(default=0.5, ge=0)
    """The weight of the error in the class."""
    overlap: float = Field(default=1, ge=0)
    """The weight of the GIoU loss of Hugging Face's detectors."""


class Rates(raysearch.Params):
    """The learning rates that differ from the schedule's."""

    backbone: float | None = Field(default=None, ge=0)
    """The backbone's rate. By default, it is `schedule.base_lr`."""
    isp: float | None = Field(default=None, ge=0)
    """The ISP's rate. By default, it is `schedule.base_lr`."""
    critic: float | None = Field(default=None, ge=0)
    """The critic's rate. By default, it is the ISP's."""


class Prediction(raysearch.Params):
    """The settings of `raysearch predict`."""

    confidence: float = Field(default=0.25, ge=0, le=1)
    """The least score of a box that is drawn or written."""


class Params(raysearch.Params):
    """The parameters of the RAW detector."""

    data: str | None = None
    """A data.yaml, a folder with YOLO or COCO labels, or my_data.py:function."""
    holdout: float | None = Field(default=None, ge=0, lt=1)
    """The share of the training images to validate on if the data has no `val`. By default 0.2."""
    kind: Literal["auto", "srgb", "synthetic", "synthetic_hr", "real", "real_hr", "rod"] = "auto"
    """`auto` is real for RAW files, and synthetic for 8-bit images. srgb leaves those clean."""
    raw: Sensor = Sensor()
    brightness: Positive | tuple[Positive, Positive] | None = None
    """The factor that darkens a picture, or a range. By default 0.1 to 0.3 for synthetic RAW."""
    noise: Literal["log", "linear", "off"] | Positive | None = None
    """A level of shot noise, or how to draw one. By default log for synthetic RAW, else off."""
    size: Size | tuple[Size, Size] = 512
    """The pictures' long side, or the range in which to fit it to the data's smallest objects."""
    batch: int = Field(default=8, ge=1)
    """The number of pictures in one update."""
    loader: Loading = Loading()
    weights: str | None = None
    """torchvision/NAME, a Hugging Face name, file.py:function, an export, or Darknet's."""
    detector: Network = Network()
    isp: Literal["none", "fixed", "learned", "policy"] = "learned"
    """The image pipeline in front of the detector."""
    filters: tuple[FilterName, ...] = Field(default=get_args(FilterName), min_length=1)
    """The filters that the ISP may use."""
    train: Literal["detector", "isp", "both"] = "both"
    """Which of the two is trained."""
    policy: Policy = Policy()
    penalty: Penalties = Penalties()
    schedule: raysearch.Schedule = raysearch.Schedule(policy="cosine", base_lr=1e-3)
    """The learning-rate schedule, whose `base_lr` is the rate of the detector's head."""
    lr: Rates = Rates()
    weight_decay: float = Field(default=0.01, ge=0)
    """AdamW's weight decay, for the detector."""
    loss: LossWeights = LossWeights()
    predict: Prediction = Prediction()

    @field_validator("noise", mode="before")
    @classmethod
    def _switch(cls, given: object) -> object:
        return {True: "log", False: "off"}[given] if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        loader = self.loader
        if isinstance(self.brightness, tuple) and self.brightness[0] >= self.brightness[1]:
            raise ValueError("brightness must run from low to high, as in [0.1, 0.3].")
        if isinstance(self.size, tuple) and self.size[0] > self.size[1]:
            raise ValueError("size must run from low to high, as in [128, 320].")
        if self.kind.endswith("_hr") and (loader.quad or loader.mosaic):
            raise ValueError(
                f"{self.kind} pairs each sample with one original, so loader.quad and "
                "loader.mosaic must be off."
            )
        if loader.rect and loader.mosaic:
            raise ValueError("A mosaic is square. Turn off loader.rect or loader.mosaic.")
        if loader.quad and self.batch % 4:
            raise ValueError(f"loader.quad needs a batch that 4 divides, not {self.batch}.")
        if self.trains_policy and loader.rect:
            raise ValueError("The policy's pool holds images of one shape. Turn off loader.rect.")
        if self.trains_policy and self.policy.pool < self.batch:
            raise ValueError(f"policy.pool must be at least the batch, {self.batch}.")
        return self

    @property
    def side(self) -> int:
        """The size, or the top of its range until the data has decided it."""
        return self.size if isinstance(self.size, int) else self.size[1]

    @property
    def trains_detector(self) -> bool:
        return self.train != "isp"

    @property
    def trains_isp(self) -> bool:
        return self.train != "detector" and self.isp in ("learned", "policy")

    @property
    def trains_policy(self) -> bool:
        return self.trains_isp and self.isp == "policy"


class Spec(raysearch.Trainable):
    """The RAW detector's parameters and metrics, without its training code."""

    Params = Params
    metric, mode = "map50", "max"
    metrics: ClassVar[Mapping[str, str]] = {"map50": "max", "map": "max"}
    scored_on = (
        *("data", "holdout", "kind", "raw", "brightness", "noise", "size", "weights", "train"),
        *("loader.limit", "loader.single_class", "loader.half_split"),
    )
    resettable = tuple(Params.model_fields.keys() - {*scored_on, "batch", "loader"})
    forkable = ("schedule", "lr", "weight_decay", "loss", "penalty")
    resume_only = ("training",)

    @classmethod
    def data_paths(cls, params: Any) -> list[Path]:
        if params.data is None or not exists(params.data):
            return []
        return find_layout(Path(params.data)).paths()

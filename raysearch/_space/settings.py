"""The keys of a search-space file."""

import re
import shlex
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from .._trainable.params import FieldError, Params

ENDLESS = 10**9
"""The `steps` of code that is given none, and runs until it ends by itself."""

SAMPLERS = {
    "tpe": "TPESampler",
    "gp": "GPSampler",
    "cmaes": "CmaEsSampler",
    "nsgaii": "NSGAIISampler",
    "nsgaiii": "NSGAIIISampler",
    "qmc": "QMCSampler",
    "random": "RandomSampler",
}
"""The classes of `optuna.samplers`. `raysearch` and `grid` are the two other names."""

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_PART = (
    r"(\d+\.?\d*|\.\d+) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(f"(?:{_TIME_PART})+", value.lower()):
        raise ValueError(f"'{value}' is not a time. Write it as 90s, 45m, 1.5h or 1h30m")
    return sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(_TIME_PART, value.lower()))


class _Block(Params):
    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A known key with nothing after it counts as left out."""
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


class Budget(_Block):
    trials: int | None = Field(default=None, ge=1)
    """The number of proposals, the defaults included."""
    trainings: float | None = Field(default=None, ge=1)
    """All steps made, in full trials."""
    time: float | None = Field(default=None, gt=0)
    """Wall-clock time, summed over resumes: 90s, 45m or 1h30m."""
    target: float | None = None
    """A score at which the search ends."""
    patience: int | None = Field(default=None, ge=1)
    """The search ends after so many trials in a row with no improvement."""

    _time = field_validator("time", mode="before")(_seconds)


class Resources(_Block):
    workers: int = Field(default=1, ge=1)
    """How many train one trial together."""
    gpus: float | Literal["auto"] = "auto"
    """For each worker. auto packs trials by measurement, a fraction shares, and 0 is the CPU."""
    cpus: float | None = Field(default=None, gt=0)
    """For each worker. By default an equal share."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """The most trials at a time."""
    fast: bool = True
    """False runs every step as plain eager PyTorch."""
    compile: bool | Literal["auto"] = "auto"
    """Whether networks are compiled. auto: on a GPU, in a long study."""
    max_silence: float | None = Field(default=None, gt=0)
    """How long a trial may make no progress before it counts as hung. By default, measured."""

    _time = field_validator("max_silence", mode="before")(_seconds)

    @field_validator("gpus")
    @classmethod
    def _share(cls, value: Any) -> Any:
        if value != "auto" and not (value == 0 or 0.01 <= value <= 1):
            raise ValueError(f"must be auto, 0, or a share of one GPU up to 1, but is {value:g}")
        return value

    @model_validator(mode="after")
    def _own_gpus(self) -> Self:
        if self.workers > 1 and self.gpus not in ("auto", 0, 1):
            raise FieldError(
                "gpus",
                "two workers of a trial cannot share a GPU. Give auto, 1 or 0, or one worker",
            )
        return self


class Search(_Block):
    early_stopping: bool = True
    """Whether weak trials are stopped at rungs."""
    confirm: int = Field(default=0, ge=0)
    """The number of fresh seeds on which the finalists and the defaults run again."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Seeds the proposals and the trials."""
    score: Literal["best", "last"] = "best"
    """Which of a trial's reports is its score."""
    sampler: Any = "raysearch"
    """A name, or a block of `name` and the sampler's options."""
    try_first: list[dict[str, Any]] | None = None
    """Points to run right after the defaults."""
    learn_from: str | None = None
    """An earlier study to start from."""
    average_weights: bool | None = None
    """Whether rungs score the averaged weights too. By default, if a schedule is searched."""

    @property
    def sampler_name(self) -> str:
        return self.sampler["name"] if isinstance(self.sampler, dict) else self.sampler

    @property
    def sampler_options(self) -> dict[str, Any]:
        block = self.sampler if isinstance(self.sampler, dict) else {}
        return {key: value for key, value in block.items() if key != "name"}

    @property
    def learns(self) -> bool:
        return self.sampler_name not in ("grid", "qmc", "random")

    @field_validator("try_first", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @field_validator("sampler")
    @classmethod
    def _known(cls, value: Any) -> Any:
        options = dict(value) if isinstance(value, dict) else {"name": value}
        if not isinstance(given := options.pop("name", None), str):
            raise ValueError("should be a name, or a block as {name: tpe, n_startup_trials: 5}")
        name = re.sub(r"^optuna\.samplers\.|[-_ ]|sampler$", "", given.lower())
        name = "grid" if name == "bruteforce" else name
        if name == "partialfixed":
            raise ValueError("to fix a parameter, give it a plain value under params")
        if name not in (names := ["raysearch", "grid", *SAMPLERS]):
            raise ValueError(f"there is no sampler '{given}'. Choose from: {', '.join(names)}")
        if options and name not in SAMPLERS:
            raise ValueError(f"{name} takes no options. Write `sampler: {name}`")
        return {"name": name, **options} if options else name


class Checkpoints(_Block):
    keep: Literal["best", "all"] = "best"
    """Which of a trial's reports keep their weights."""
    keep_trials: int | None = Field(default=None, ge=1)
    """Keep checkpoints for so many of the best trials only."""


class Settings(_Block):
    trainable: str = ""
    """A registered name, my_model.py:ClassName or train.py:function."""
    command: list[str] | None = Field(default=None, min_length=1)
    """A program to run for each trial, in place of a trainable."""
    pattern: str | None = None
    """A regular expression with a group around the metric in the program's output."""
    wandb: bool | None = None
    """Whether the program is run as a W&B agent would run it, and its wandb.log calls read."""
    folder: str | None = None
    """Where trials run. By default, where this file lies."""
    metric: str | None = None
    """What ranks trials. By default, the trainable's own."""
    mode: Literal["min", "max"] | None = None
    """Whether lower or higher is better."""
    steps: int | None = Field(default=None, ge=1)
    """The length of a full trial: updates or, for a function or a program, reports."""
    epochs: float | None = Field(default=None, gt=0)
    """In place of steps, for a trainable that knows its data's size."""
    report_every: int | None = Field(default=None, ge=1)
    """The steps between evaluations. By default, a tenth of steps."""
    budget: Budget = Budget()
    """The first limit reached ends the study."""
    resources: Resources = Resources()
    search: Search = Search()
    checkpoints: Checkpoints = Checkpoints()
    params: dict[str, Any] = Field(default_factory=dict)
    """A plain value is fixed, and a distribution is searched."""

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        """No shell reads them, so `~/` is expanded here."""
        words = shlex.split(value) if isinstance(value, str) else value
        if not isinstance(words, list):
            return words
        words = [str(word).lower() if isinstance(word, bool) else word for word in words]
        return [f"{Path.home()}{w[1:]}" if str(w).startswith("~/") else w for w in words]

    @field_validator("mode", mode="before")
    @classmethod
    def _short(cls, value: Any) -> Any:
        return re.sub("imi[sz]e$|imum$", "", value.lower()) if isinstance(value, str) else value

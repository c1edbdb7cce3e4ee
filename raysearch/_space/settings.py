"""The keys of a search-space file."""

import math
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from .._base.errors import suggest
from .._trainable.params import FieldError, Params

ENDLESS = 10**9
"""The `steps` of code that is given none, and runs until it ends by itself."""

METRIC_SOURCES = ("auto", "stdout", "tensorboard", "mlflow", "wandb")
"""The names that `metric_from` takes. Any other value is a glob of files."""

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

_TUNE_SCHEDULERS = ("asha", "median")
SCHEDULERS = ("auto", "halving", "branching", "pbt", *_TUNE_SCHEDULERS)
_SCHEDULER_CLASSES = {
    "asynchyperband": "asha",
    "medianstoppingrule": "median",
    "populationbasedtraining": "pbt",
}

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


def _short_mode(value: Any) -> Any:
    return re.sub("imi[sz]e$|imum$", "", value.lower()) if isinstance(value, str) else value


def _name_and_options(value: Any, example: str) -> tuple[str, dict[str, Any]]:
    options = dict(value) if isinstance(value, dict) else {"name": value}
    if not isinstance(name := options.pop("name", None), str):
        raise ValueError(f"should be a name, or a block as {example}")
    return name, options


def _is_reference(name: str) -> bool:
    """Whether a name is that of a class or an object, in a module or in a file."""
    return ":" in name or ("." in name and not name.startswith("optuna."))


class _Block(Params):
    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Drops each known key that has nothing after it, so that it takes its default."""
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}


class Budget(_Block):
    trials: int | None = Field(default=None, ge=1)
    """The most trials that the sampler proposes, including the baseline."""
    trainings: float | None = Field(default=None, ge=1)
    """The most training that all trials may do together, counted in full trials. It is 10 if the
    budget has neither `trials` nor `time`."""
    time: float | None = Field(default=None, gt=0)
    """The most wall-clock time, summed over all runs of the study, as `90s`, `45m` or `1h30m`."""
    target: float | None = None
    """The search ends when a trial reaches this score."""
    patience: int | None = Field(default=None, ge=1)
    """The search ends after this many trials in a row that bring no improvement."""

    _time = field_validator("time", mode="before")(_seconds)


_SLURM_TIME = r"(\d+-)?\d+(:\d+){1,2}|\d+-\d+|(?i:unlimited|infinite)"
_OWN_SBATCH_OPTIONS = {
    "each job is one Ray node. For more of them, raise `jobs`": ("array", "nodes", "ntasks"),
    "to choose a cluster, set SLURM_CLUSTERS, which squeue obeys too": ("clusters", "cluster"),
    "raysearch keeps the jobs' logs, and shows those of jobs that fail": ("output", "error"),
    "raysearch submits, follows and replaces the jobs itself": ("wrap", "wait", "requeue"),
    "raysearch needs sbatch to answer as usual": ("parsable", "quiet", "test-only"),
}
"""The options of sbatch that a user cannot set, under the reason why."""


class Slurm(_Block):
    """Workers are SLURM jobs. Any other key is a long option of sbatch, as mem or account."""

    model_config = ConfigDict(extra="allow")

    jobs: int = Field(default=1, ge=1)
    """The most jobs at a time, running or queued."""
    partition: str | None = None
    """Where the jobs go. By default, to the cluster's default partition."""
    time: str | None = None
    """The time limit of each job, as 8h or 08:00:00. A job that reaches it is replaced."""

    @property
    def sbatch_options(self) -> dict[str, str | bool]:
        """Return the options as sbatch spells them. One that takes no value is True."""
        given = self.model_dump(exclude={"jobs"}, exclude_none=True)
        if self.time and not re.fullmatch(_SLURM_TIME, self.time):
            given["time"] = math.ceil(_seconds(self.time) / 60)
        return {
            key.replace("_", "-"): value is True or str(value)
            for key, value in given.items()
            if value is not False
        }

    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Accepts --mem for mem, and a list where sbatch takes names with commas between them."""
        return {
            str(key).lstrip("-"): ",".join(map(str, value)) if isinstance(value, list) else value
            for key, value in super()._respell(given).items()
        }

    @field_validator("time")
    @classmethod
    def _has_a_unit(cls, value: str) -> str:
        """A bare number is refused: it would be seconds in `budget.time`, and minutes to SLURM."""
        if not re.fullmatch(_SLURM_TIME, value):
            _seconds(value)
        return value

    @model_validator(mode="after")
    def _can_go_to_sbatch(self) -> Self:
        for key, value in self.model_dump(exclude_none=True).items():
            option = key.replace("_", "-")
            if not re.fullmatch(r"[a-z][a-z-]+", option):
                raise FieldError(key, "should be a long option of sbatch, as mem or cpus_per_task")
            if isinstance(value, dict) or not str(value).isprintable():
                raise FieldError(key, f"should be one line of text or a number, but is {value!r}")
            if option in ("nodes", "ntasks") and str(value) == "1":
                continue
            for reason, options in _OWN_SBATCH_OPTIONS.items():
                if option in options:
                    raise FieldError(key, f"cannot be set: {reason}")
        return self


class Resources(_Block):
    workers: int = Field(default=1, ge=1)
    """The number of workers that train one trial together."""
    gpus: float | Literal["auto"] = "auto"
    """The GPUs of each worker. `auto` puts as many trials on a GPU as pays, a fraction shares a
    GPU, and 0 trains on the CPU. A program may take several."""
    cpus: float | None = Field(default=None, gt=0)
    """The CPU cores of each worker. By default, all workers get an equal share."""
    max_concurrent: int | None = Field(default=None, ge=1)
    """The most trials that run at a time. By default, as many as fit."""
    fast: bool = True
    """Whether a `FastStep` is sped up on a GPU. With `false`, it runs as plain eager PyTorch."""
    compile: bool | Literal["auto"] = "auto"
    """Whether a `FastStep` compiles its networks. `auto` does so on a GPU, in a long study."""
    max_silence: float | None = Field(default=None, gt=0)
    """How long a trial may make no progress before it counts as hung. By default, measured."""
    slurm: Slurm | None = None
    """Has trials run in SLURM jobs, as {jobs: 4, partition: gpu, time: 8h}. Other keys go to
    sbatch."""

    _time = field_validator("max_silence", mode="before")(_seconds)

    @field_validator("gpus")
    @classmethod
    def _share(cls, value: Any) -> Any:
        if value != "auto" and not (0.01 <= value <= 1 or (value >= 0 and value % 1 == 0)):
            raise ValueError(
                f"must be auto, a whole number, or a share of one GPU up to 1, but is {value:g}"
            )
        return value

    @model_validator(mode="after")
    def _own_gpus(self) -> Self:
        if self.workers > 1 and self.gpus != "auto" and 0 < self.gpus < 1:
            raise FieldError(
                "gpus",
                "two workers of a trial cannot share a GPU. Give auto, 1 or 0, or one worker",
            )
        return self


class Search(_Block):
    early_stopping: bool = True
    """Whether weak trials are stopped early. With `false`, every trial trains to the end."""
    confirm: int = Field(default=0, ge=0)
    """The number of fresh seeds on which the finalists and the defaults run again at the end of the
    search. These runs are paid from the budget."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """The seed of the sampler and of the trials."""
    score: Literal["best", "last"] = "best"
    """Which of a trial's reports gives its score. If you write `best` yourself, that also says that
    a script which saves only at its end restores its best weights first."""
    sampler: Any = "raysearch"
    """A name, or a block of `name` and the sampler's options. Any other sampler of Optuna's, or a
    Searcher of Ray Tune's, is named as module:Class or file.py:name."""
    scheduler: Any = "auto"
    """auto, halving, branching or pbt; Ray Tune's asha or median; or your own Pruner, as
    file.py:Class. The last three take options, in a block with `name`."""
    forkable: list[str] | None = None
    """The parameters, or blocks of them, that may change within a run, so that trials can fork. By
    default they are those that a class names, or a program's imposed schedule."""
    min_steps: int | None = Field(default=None, ge=1)
    """No trial is stopped before this step."""
    try_first: list[dict[str, Any]] | None = None
    """Sets of values to run right after the defaults, as `[{lr: 0.01}]`."""
    learn_from: str | None = None
    """An earlier study to start from: a folder of ours, an Optuna storage or a CSV file."""
    average_weights: bool | None = None
    """Whether rungs also score a class's averaged weights. By default they do if a schedule is
    searched."""
    trust_metric: bool | None = None
    """`true` says that no searched loss weight is part of the metric, and skips the test for
    that."""

    @property
    def restores_best(self) -> bool:
        """Whether the user wrote `score: best`, as opposed to getting it by default."""
        return self.score == "best" and "score" in self.model_fields_set

    @property
    def sampler_name(self) -> str:
        return _name_and_options(self.sampler, "")[0]

    @property
    def sampler_options(self) -> dict[str, Any]:
        return _name_and_options(self.sampler, "")[1]

    @property
    def has_sampler_object(self) -> bool:
        """Whether it names a sampler of Optuna's or a searcher of Ray Tune's by where it lies."""
        return _is_reference(self.sampler_name)

    @property
    def scheduler_name(self) -> str:
        return _name_and_options(self.scheduler, "")[0]

    @property
    def scheduler_options(self) -> dict[str, Any]:
        return _name_and_options(self.scheduler, "")[1]

    @property
    def learns(self) -> bool:
        return self.sampler_name not in ("grid", "qmc", "random")

    @field_validator("try_first", "forkable", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict | str) else value

    @field_validator("forkable")
    @classmethod
    def _under_params(cls, names: list[str] | None) -> list[str] | None:
        return names and [name.removeprefix("params.") for name in names]

    @field_validator("scheduler")
    @classmethod
    def _known_scheduler(cls, value: Any) -> Any:
        given, options = _name_and_options(value, "{name: asha, grace_period: 2}")
        name = re.sub(r"^ray\.tune\.schedulers\.|[-_ ]|scheduler$", "", given.lower())
        name = _SCHEDULER_CLASSES.get(name, name)
        if name not in SCHEDULERS and not _is_reference(given):
            raise ValueError(f"there is no scheduler '{given}'. {suggest(given, SCHEDULERS)}")
        if options and name in SCHEDULERS and name not in _TUNE_SCHEDULERS:
            raise ValueError(f"{name} takes no options. Write `scheduler: {name}`")
        for key in options.keys() & {"grace_period", "reduction_factor"}:
            least = 1 if key == "reduction_factor" else 0
            if type(options[key]) not in (int, float) or options[key] <= least:
                raise FieldError(key, f"should be a number above {least}, but is {options[key]!r}.")
        name = name if name in SCHEDULERS else given
        return {"name": name, **options} if options else name

    @field_validator("sampler")
    @classmethod
    def _known(cls, value: Any) -> Any:
        given, options = _name_and_options(value, "{name: tpe, n_startup_trials: 5}")
        if _is_reference(given):
            return value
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
    """Whether a trial keeps the weights of its best report, or of all its reports."""
    keep_trials: int | None = Field(default=None, ge=1)
    """Only this many of the best trials keep their checkpoints. By default, all do."""


class ImposeSchedule(_Block):
    updates: int | None = Field(default=None, ge=1, lt=ENDLESS)
    """The number of optimiser updates in a full trial. By default, a first run counts them."""


class Limits(_Block):
    min: float | None = None
    """The least that the metric may be."""
    max: float | None = None
    """The most that the metric may be."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a limit, as {max: 1} or {min: 0.9}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min is {self.min:g}, above max, which is {self.max:g}. Swap them")
        return self


class Change(_Block):
    at: float = Field(gt=0, lt=1)
    """The share of the trial after which the values change."""
    params: dict[str, Any]
    """The new values, by their dotted names. `null` removes a parameter."""


class Settings(_Block):
    trainable: str = ""
    """A registered name, my_model.py:ClassName or train.py:function, which may be an Optuna
    objective."""
    command: list[str] | None = Field(default=None, min_length=1)
    """The program to run for each trial, as `[python, train.py]`. Give this or `trainable`."""
    pattern: str | None = None
    """A regular expression that finds the metric in the program's output, with a group around the
    number."""
    wandb: bool | None = None
    """Whether the program is run as a W&B agent would run it, and its wandb.log calls read."""
    metric_from: str = "auto"
    """Where a program's metric is read: `auto`, `stdout`, `tensorboard`, `mlflow`, `wandb`, or a
    glob of CSV or JSON-lines files."""
    config: str | None = None
    """The YAML, JSON or TOML file from which a program takes its settings. Each trial gets a copy
    with its own values, at the path `${config}`."""
    resume: list[str] | None = Field(default=None, min_length=1)
    """The words that are added to the command to make the program resume, as `[--resume,
    "${checkpoint}"]`. With them, trials can pause."""
    checkpoint: str | None = None
    """A glob that names a program's model, which is also what `${checkpoint}` stands for. By
    default, the model is recognised by its content."""
    evaluate: list[list[str]] | None = Field(default=None, min_length=1)
    """A command that scores a saved model, as `[python, eval.py, "${checkpoint}"]`, or a list of
    such commands. The metric is then read from them alone, and a step is one saving of the
    model."""
    pictures: str | None = None
    """A glob of the pictures that a program or `evaluate` writes. They are shown in the HTML report
    and in MLflow."""
    impose_schedule: ImposeSchedule | None = None
    """With `true`, `params.schedule` sets the rate of the program's torch optimisers."""
    shares: list[str] | None = None
    """The folders of the project that all trials use in common, and may change."""
    inputs: list[str] | None = None
    """Files and folders whose change makes earlier scores stale. Name those that only C code or a
    shell reads, since raysearch cannot see such reads."""
    folder: str | None = None
    """The project's folder, in which trials run. By default, it is the folder of this file."""
    metric: str | dict[str, Literal["min", "max"]] | None = None
    """The name of the number that ranks trials, or several objectives, as `{accuracy: max,
    latency_ms: min}`. By default it is the class's own metric, or `loss`."""
    mode: Literal["min", "max"] | None = None
    """Whether a lower or a higher metric is better. By default it is the class's own, or `min`."""
    constraints: dict[str, Limits] | None = None
    """Limits that a trial must keep in order to win, as `{latency_ms: {max: 1}}`."""
    steps: int | None = Field(default=None, ge=1, lt=ENDLESS)
    """The length of a full trial. For a function or a program, it is the number of reports, which
    is usually that of the epochs. For a class, it is the number of updates."""
    epochs: float | None = Field(default=None, gt=0)
    """The length in epochs, in place of `steps`, for a class that knows the size of its data. It is
    converted at the default batch size."""
    report_every: int | None = Field(default=None, ge=1)
    """The number of steps between two evaluations and checkpoints. By default, it is a tenth of
    `steps`."""
    budget: Budget = Budget()
    """The limits of the study. The first one that is reached ends it."""
    resources: Resources = Resources()
    """Where trials run, and how many run at a time."""
    search: Search = Search()
    """How trials are proposed, stopped and scored."""
    checkpoints: Checkpoints = Checkpoints()
    """Which weights are kept on disk."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The parameters of the code. A plain value is fixed, and a distribution is searched."""
    recipe: list[Change] | None = None
    """The changes of `params` during a single training, as a forked winner made them. raysearch
    writes this key into `winner.yml` and into exports."""

    @field_validator("command", "resume", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        """Splits a command into words, and expands `~/` in them, since no shell will."""
        words = shlex.split(value) if isinstance(value, str) else value
        if not isinstance(words, list):
            return words
        words = [str(word).lower() if isinstance(word, bool) else word for word in words]
        return [f"{Path.home()}{w[1:]}" if str(w).startswith("~/") else w for w in words]

    @field_validator("evaluate", mode="before")
    @classmethod
    def _commands(cls, value: Any) -> Any:
        """A list is of commands if it holds lists, or if each item has several words."""
        if not isinstance(value, list | str) or value == []:
            return value
        is_one = isinstance(value, str) or not (
            any(isinstance(item, list) for item in value)
            or all(isinstance(item, str) and " " in item.strip() for item in value)
        )
        return [cls._words(command) for command in ([value] if is_one else value)]

    @field_validator("impose_schedule", mode="before")
    @classmethod
    def _switched(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        if not isinstance(value, dict | ImposeSchedule | None):
            raise ValueError(f"should be true, or a block as {{updates: 5000}}, but is {value!r}")
        return value

    @field_validator("metric_from")
    @classmethod
    def _source(cls, value: str) -> str:
        if value.lower() in METRIC_SOURCES:
            return value.lower()
        if not any(mark in value for mark in "./*?"):
            raise ValueError(
                f"there is no source '{value}'. {suggest(value, METRIC_SOURCES)} For files, write "
                "a glob such as logs/*.csv"
            )
        return value

    @field_validator("shares", "inputs", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("shares")
    @classmethod
    def _subfolders(cls, folders: list[str] | None) -> list[str] | None:
        paths = [PurePosixPath(folder) for folder in folders or ()]
        for path in paths:
            if path.is_absolute() or path.name in ("", ".."):
                raise ValueError(f"'{path}' must name a folder by its path from the project")
        return [str(path) for path in paths] or None

    _mode = field_validator("mode", mode="before")(_short_mode)

    @field_validator("metric", mode="before")
    @classmethod
    def _objectives(cls, value: Any) -> Any:
        advice = "Write several objectives as {accuracy: max, latency_ms: min}"
        if isinstance(value, list) or value == {}:
            raise ValueError(f"should be a name, or a block of names and modes. {advice}")
        if not isinstance(value, dict):
            return value
        for name, mode in value.items():
            if _short_mode(mode) not in ("min", "max"):
                raise FieldError(name, f"should be min or max, but is {mode!r}. {advice}")
        return {str(name): _short_mode(mode) for name, mode in value.items()}

    @field_validator("constraints", mode="before")
    @classmethod
    def _limited(cls, value: Any) -> Any:
        """Drops a constraint with nothing after it, so that an argument can remove one."""
        if value is not None and not isinstance(value, dict):
            raise ValueError(f"should be a block as {{latency_ms: {{max: 1}}}}, but is {value!r}")
        given = {name: limits for name, limits in (value or {}).items() if limits is not None}
        for name, limits in given.items():
            if not isinstance(limits, dict | Limits):
                raise FieldError(
                    name, f"say which limit {limits!r} is, as {{max: 1}} or {{min: 1}}"
                )
            for key in limits if isinstance(limits, dict) else ():
                if key not in Limits.model_fields:
                    raise FieldError(name, f"there is no limit '{key}'. Write min or max")
        return given or None

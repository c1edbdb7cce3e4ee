"""A search space that has been read and checked. `loading.py` makes one from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._trainable.schedule import Schedule
from .._trainable.spec import OptunaObjective, OwnLoop
from .._trainable.trainable import Trainable
from .._trainable.user_code import in_file
from .checks import point_params
from .code_kind import OF_CLASSES, CodeKind
from .constraints import Constraint
from .models import types_at
from .objectives import MEASURED
from .params.tree import build, searched
from .program.imports import uses_ray_train
from .program.parsers import Parsers
from .recipe import Recipe
from .settings import ENDLESS, Settings
from .yaml.document import Document, to_yaml


@dataclass(frozen=True, kw_only=True)
class Space:
    name: str
    folder: Path
    """Where trials run: by default, where the file lies."""
    settings: Settings
    spec: type[Trainable]
    metric: str
    mode: str
    steps: int
    report_every: int
    tree: dict[str, Any]
    """For an Optuna objective, only the parameters that the space overrides."""
    defaults: dict[str, Any] | None
    points: tuple[dict[str, Any], ...] = ()
    """The points of `search.try_first`, each with all its parameters."""
    scheduler: str = "halving"
    """What `search.scheduler` comes to. A study that has begun keeps the one that `auto` chose."""
    recipe: Recipe = ()
    """The values over time of the one trial, if the file gives them. `defaults` are the last."""
    notices: tuple[str, ...] = ()
    """Warnings about what the file asks for and will not get."""
    document: Document = field(default_factory=lambda: Document({}), compare=False, repr=False)
    """Where each key was written, for the errors that only the running program shows."""
    parsers: Parsers | None = None
    """How the program takes its settings, once `_asking.with_parsers` has asked it."""

    @property
    def kind(self) -> CodeKind:
        if self.settings.command:
            return CodeKind.PROGRAM
        if issubclass(self.spec, OptunaObjective):
            return CodeKind.OBJECTIVE
        return CodeKind.FUNCTION if issubclass(self.spec, OwnLoop) else CodeKind.CLASS

    @cached_property
    def uses_ray_train(self) -> bool:
        """Whether this is a function whose code, or a module of the user's, uses `ray.train`."""
        code = in_file(self.settings.trainable)
        return self.kind is CodeKind.FUNCTION and code is not None and uses_ray_train(code[0])

    @cached_property
    def objectives(self) -> dict[str, str]:
        """The mode of each objective, by name. The first is `metric`."""
        given = self.settings.metric
        return {self.metric: self.mode, **(given if isinstance(given, dict) else {})}

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        given = self.settings.constraints or {}
        return tuple(Constraint(name, limits.min, limits.max) for name, limits in given.items())

    @cached_property
    def scored_by(self) -> tuple[str, str]:
        """The name and the mode of the metric that picks a trial's scored report and its model.

        That is `metric`, unless raysearch measures it. Then it is the first that the code reports.
        """
        limited = [(c.metric, "min" if c.min is None else "max") for c in self.constraints]
        reported = (
            pair for pair in [*self.objectives.items(), *limited] if pair[0] not in MEASURED
        )
        if self.metric in self.spec.metrics or self.metric == self.spec.metric:
            return self.metric, self.mode
        return next(reported, (self.spec.metric, self.spec.mode))

    @property
    def has_trade_offs(self) -> bool:
        """Whether trials are ranked by more than one number."""
        return len(self.objectives) > 1 or bool(self.constraints)

    @property
    def forkable(self) -> Sequence[str]:
        """The parameters, or blocks, that may change within a run."""
        given = self.settings.search.forkable
        if self.settings.impose_schedule and self.settings.resume and given != []:
            return [*dict.fromkeys([*(given or ()), "schedule"])]
        return self.spec.forkable if given is None else given

    @property
    def lacks_resume(self) -> bool:
        """Whether this is a program with no `resume`, whose trials can neither pause nor fork."""
        return self.kind is CodeKind.PROGRAM and not self.settings.resume

    @property
    def searches_nothing(self) -> bool:
        """Whether this is a program whose every parameter has one value. One trial of it runs."""
        return self.kind is CodeKind.PROGRAM and not any(searched(self.tree))

    @property
    def endless(self) -> bool:
        return self.steps == ENDLESS

    @property
    def first(self) -> list[dict[str, Any]]:
        """The trials that run before any proposal: the defaults, if known, and then `points`."""
        first = [] if self.defaults is None else [self.defaults]
        for point in self.points:
            if point not in first:
                first.append(point)
        return first

    @property
    def averages_weights(self) -> bool:
        """Whether rungs judge a trial's averaged weights too. Only a class's are within reach."""
        if self.kind.has_own_loop:
            return False
        if (asked := self.settings.search.average_weights) is not None:
            return asked
        return any(
            issubclass(kind, Schedule)
            for leaf, _ in searched(self.tree)
            for end in range(1, len(leaf.path) + 1)
            for kind in types_at(self.spec.Params, leaf.path[:end])
        )

    @property
    def example(self) -> Any:
        """Validated parameters that stand for the space when the data is checked."""
        return example_params(self.spec, self.tree, self.defaults)

    def as_one_run(self) -> "Space":
        """Returns a space whose `defaults` are what an Optuna objective has under `params`."""
        values = build(self.tree, lambda leaf: leaf.default)
        is_given = self.kind is CodeKind.OBJECTIVE and values and values.keys() == self.tree.keys()
        return replace(self, defaults=values) if is_given else self

    def to_yaml(self) -> str:
        """Writes a file that means the same from any folder, with the defaults spelt out."""
        data = self.settings.model_dump(exclude_none=True, exclude={"epochs", "params"})
        known = {key: getattr(self, key) for key in ("metric", "mode", "steps", "report_every")}
        if self.endless:
            del known["steps"]
        if self.kind.has_own_loop and "score" not in self.settings.search.model_fields_set:
            del data["search"]["score"]  # written out, `best` declares more than the default does
        if self.kind is not CodeKind.PROGRAM:
            del data["metric_from"]
        if self.kind.has_own_loop:
            for block, key in OF_CLASSES:
                del data[block][key]
        if self.kind.has_own_loop or self.settings.folder or self.settings.inputs:
            data["folder"] = str(self.folder)
        code = {key: value for key in ("trainable", "command") if (value := data.pop(key, None))}
        return to_yaml(code | known | data | {"params": self.settings.params})


def example_params(spec: type[Trainable], tree: dict[str, Any], defaults: Any) -> Any:
    return spec.Params.model_validate(point_params(tree, {}) if defaults is None else defaults)

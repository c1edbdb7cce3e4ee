"""A trial of an Optuna objective: a function that asks for its parameters as it runs."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import optuna

from ..._space.foreign.optuna_study import value_name
from ..._space.objectives import MEASURED
from ..._trainable.optuna_code.loading import run_to_its_study, without_storage
from ..._trainable.optuna_code.script import OptunaScript
from .. import generators
from ..job import LoopJob
from ..messages import Device, EarlierTrials, Segment, Suggestion
from ..observation import Observation
from ..reading import Unreadable, numbers_in
from ..workdir.working_folder import WorkingFolder
from .function import Function, Unwinding
from .modules import load_function, new_module
from .optuna_trial import Trial


class Objective(Function):
    """The objective's thread stands still at each question, until the worker has the answer."""

    def __init__(
        self,
        job: LoopJob,
        device: Device,
        segment: Segment,
        folder: WorkingFolder,
        seen: Observation,
    ) -> None:
        super().__init__(job, device, segment, folder, seen)
        given = job.settings.metric
        modes = {job.metric: job.mode} | (given if isinstance(given, dict) else {})
        self._modes = {name: mode for name, mode in modes.items() if name not in MEASURED}
        self._needs_all = job.needs_metric
        self._trial = Trial(int(self.name.rpartition("-")[2]), list(self._modes.values()))
        self._asking = threading.Lock()
        self.question: Suggestion | EarlierTrials | None = None
        self.answer: Any = None
        self.may_be_pruned = False
        """Whether it stands still in `should_prune`."""
        self.returned: dict[str, float] = {}
        """The values that it has returned, with those of its user attributes that are numbers."""
        self.pruned_for: str | None = None
        """Why it has pruned itself, if it has."""

    @property
    def attributes(self) -> dict[str, Any]:
        return self._trial.plain_attributes()

    def ask(self, question: Suggestion | EarlierTrials) -> Any:
        with self._asking:
            self.question = question
            self._stand_still()
            self.question = None
            if self._stopped:
                raise Unwinding
            return self.answer

    def report_value(self, value: float) -> None:
        self.report({self._metric: value}, None)

    def should_prune(self) -> bool:
        self.may_be_pruned = True
        self._stand_still()
        self.may_be_pruned = False
        return self._stopped

    def how_to_report(self) -> str:
        return "Have the objective return a number."

    def _stand_still(self) -> None:
        if not self._stopped:
            with self._unobserved():
                self._observer.stream.ask("asked")

    def _run_code(self) -> None:
        objective, limits = self._load()
        generators.seed(self._seed)  # whatever a cached load drew the first time
        try:
            result = objective(self._trial)
        except optuna.TrialPruned as pruned:
            self.pruned_for = f"The objective pruned it. {pruned}".strip()
            return
        values = self._named(result)
        frozen = self._trial.frozen
        frozen.values = list(values.values())
        excesses = frozen.constraints | dict(enumerate(limits(frozen) if limits else ()))
        if missed := [f"{key} is {float(e):g}" for key, e in excesses.items() if not e <= 0]:
            self.pruned_for = f"It cannot win, since its constraint {' and '.join(missed)}."
        if self._trial.study.is_stopped:  # type: ignore[attr-defined]
            self.warnings.append("study.stop() ends no search here. Set budget.target instead.")
        self.returned = numbers_in(self.attributes) | values
        if not (self._reported or self.pruned_for):
            self.report(self.returned, None)

    def _load(self) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
        """Return the objective, and the `constraints_func` of the file's sampler."""
        if (script := OptunaScript.read(self._script)) is None:
            with without_storage(), mock.patch.object(sys, "argv", [str(self._script)]):
                return load_function(self._script, self._name), None
        names = vars(module := new_module(self._script))
        reached = run_to_its_study(script, module, self._name)
        limits = names.get(getattr(script.keyword("constraints_func"), "id", ""))
        if reached:
            for key, value in reached.study.user_attrs.items():
                self._trial.study.set_user_attr(key, value)
            limits = getattr(reached.study.sampler, "_constraints_func", limits)
        if reached and reached.objective:
            return reached.objective, limits
        if self._name not in names:
            raise Unreadable(f"{self._script.name} ended before it defined '{self._name}'.")
        return names[self._name], limits

    def _named(self, result: Any) -> dict[str, float]:
        given = list(result) if isinstance(result, Sequence) else [result]
        try:
            values = [float(value) for value in given]
        except (TypeError, ValueError):
            raise TypeError(f"the objective returned {result!r:.80}, and no number") from None
        if not values or (len(values) > len(self._modes) and self._needs_all):
            raise Unreadable(
                f"the objective returned {len(values)} values, and the study has a direction for "
                f"{len(self._modes)}. Name each in turn, as `metric: {{accuracy: max, size: min}}`."
            )
        names = [*self._modes, *(value_name(i, 0) for i in range(len(self._modes), len(values)))]
        return dict(zip(names, values, strict=False))

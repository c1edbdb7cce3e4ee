"""The `optuna.Trial` that an objective is given. Its answers come from the driver."""

import json
from collections.abc import Container, Sequence
from typing import Any, Protocol, cast

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from ..._search.samplers.open_storage import OpenStorage, OpenStudy, running_trial
from ..._space.params.suggested import Written, option_label
from ..._trainable import calls
from ..messages import EarlierTrials, Suggestion


class Worker(calls.Trial, Protocol):
    """The worker's side of a trial's calls."""

    def ask(self, question: Suggestion | EarlierTrials) -> Any: ...

    def report_value(self, value: float) -> None: ...

    def should_prune(self) -> bool: ...


def _worker() -> Worker:
    """No trial refers to its worker, since code such as Lightning copies and pickles it."""
    if (worker := calls.current_trial()) is None:
        raise RuntimeError("Under raysearch, a trial works only in the process that was given it.")
    return cast(Worker, worker)


class _Storage(OpenStorage):
    """Fetches the study's other trials, if the objective ever looks at them."""

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        others = [t for t in _worker().ask(EarlierTrials()) if t.number != self.current.number]
        trials = sorted([*others, self.current], key=lambda trial: trial.number)
        return [trial for trial in trials if states is None or trial.state in states]


class Trial(optuna.Trial):
    """A real trial of Optuna's, in a study that lives in memory."""

    def __init__(self, number: int, modes: Sequence[str]) -> None:
        study = OpenStudy(modes, _Storage())
        self.frozen = study.storage.current = running_trial(number)
        super().__init__(study, number)

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name not in self.frozen.params:
            written = _written(distribution)
            value = _worker().ask(Suggestion(name, written))
            self.frozen.params[name] = _as_declared(name, value, distribution, written)
            self.frozen.distributions[name] = distribution
        return self.frozen.params[name]

    def report(self, value: float, step: int) -> None:
        count = len(self.frozen.intermediate_values)
        super().report(value, step)
        if len(self.frozen.intermediate_values) > count:  # Optuna ignores a repeated step
            _worker().report_value(float(value))

    def should_prune(self) -> bool:
        return _worker().should_prune()

    def plain_attributes(self) -> dict[str, Any]:
        """Return the user attributes as JSON would hold them."""
        return json.loads(json.dumps(self.frozen.user_attrs, default=_plain, skipkeys=True))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else option_label(value)


def _written(d: Any) -> Written:
    if isinstance(d, CategoricalDistribution):
        labels: list[Any] = []
        for index, label in enumerate(map(option_label, d.choices)):
            is_taken = label in labels and label != d.choices[index]  # as two lambdas are
            labels.append(f"{label} {index}" if is_taken else label)
        return {"choice": labels}
    if isinstance(d, IntDistribution) and d.step == 1:
        return {"lograndint" if d.log else "randint": [d.low, d.high]}
    if d.step:
        step = int(d.step) if isinstance(d, IntDistribution) else float(d.step)
        return {"quniform": [d.low, d.high, step]}
    return {"loguniform" if d.log else "uniform": [d.low, d.high]}


def _as_declared(name: str, value: Any, d: BaseDistribution, written: Written) -> Any:
    """Return the objective's own option, or a number of its type. Either may be out of range."""
    if isinstance(d, CategoricalDistribution):
        for label in (value, str(value)):  # a command line makes a number of "64"
            if label in written["choice"]:
                return d.choices[written["choice"].index(label)]
        if type(value) not in map(type, d.choices) or isinstance(value, str):
            options = ", ".join(map(repr, written["choice"]))
            raise ValueError(f"{name} was set to {value!r}, and its options are {options}.")
        return value
    is_whole = isinstance(d, IntDistribution)
    if type(value) not in (int, float) or (is_whole and value % 1):
        raise ValueError(f"{name} was set to {value!r}, which is no {'whole ' * is_whole}number.")
    return int(value) if is_whole else float(value)

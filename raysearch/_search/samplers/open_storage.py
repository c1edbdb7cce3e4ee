"""An Optuna study whose past can be changed at will. A real one cannot change a finished trial."""

from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

_DIRECTIONS = {"min": StudyDirection.MINIMIZE, "max": StudyDirection.MAXIMIZE}


def running_trial(number: int, **fields: Any) -> FrozenTrial:
    trial = optuna.trial.create_trial(state=TrialState.RUNNING, **fields)
    trial.number = trial._trial_id = number
    return trial


class OpenStorage(InMemoryStorage):
    """A storage of one study, whose trials are the very objects in `past`, by their numbers.

    `current` is the trial that the study hands out next. It need not be among them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.past: list[FrozenTrial] = []
        self.current = running_trial(0)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        return self.current.number

    def get_trial(self, trial_id: int) -> FrozenTrial:
        return self.current if trial_id == self.current.number else self.past[trial_id]

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials = self.past
        if self.current.number >= len(trials):
            trials = [*trials, self.current]
        return [trial for trial in trials if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return BaseStorage.get_best_trial(self, study_id)

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        trial = self.get_trial(trial_id)
        trial.params[param_name] = distribution.to_external_repr(param_value_internal)
        trial.distributions[param_name] = distribution

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        self.get_trial(trial_id).intermediate_values[step] = intermediate_value

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self.get_trial(trial_id).user_attrs[key] = value

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self.get_trial(trial_id).system_attrs[key] = value


class OpenStudy(optuna.Study):
    """A study on an `OpenStorage`, with one objective for each of `modes`."""

    is_stopped = False
    """Whether a sampler or an objective has called `stop`."""

    def __init__(self, modes: Sequence[str], storage: OpenStorage | None = None) -> None:
        self.storage = storage or OpenStorage()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
        self.storage.create_new_study([_DIRECTIONS[mode] for mode in modes], "raysearch")
        optuna.logging.set_verbosity(verbosity)
        super().__init__("raysearch", self.storage, RandomSampler())

    def open(self, trial: FrozenTrial, sampler: BaseSampler) -> optuna.Trial:
        """Return a live trial, whose suggestions come from the sampler and go into `trial`."""
        self.storage.current, self.sampler = trial, sampler
        return self.ask()

    def stop(self) -> None:
        self.is_stopped = True

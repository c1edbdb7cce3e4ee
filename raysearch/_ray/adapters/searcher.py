"""Lets any `ray.tune.search.Searcher` propose the parameters."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from ray import tune
from ray.tune.search import Searcher as RaySearcher

from ..._base.errors import InputError
from ..._base.nested import flatten
from ..._search.run import Run
from ..._search.samplers.axes import all_axes, draw, locate
from ..._search.samplers.evidence import Earlier
from ..._search.samplers.searcher import Searcher
from ..._space.code_kind import CodeKind
from ..._space.params.tree import fingerprint
from ..._space.space import Space

_MOST_REQUESTS = 100
"""Tune itself would ask a searcher that stays silent for ever."""


class TuneSearcher(Searcher):
    """An adapter that lets a `ray.tune.search.Searcher` propose the parameters.

    The searcher hears of a trial once, when the trial first pauses or ends, with its score by then.
    Its state is not stored. After a resume it is given the old trials as evaluated points. If it
    takes none, it is answered from the record whenever it proposes one of them again.
    """

    def __init__(
        self, space: Space, trials: float, earlier: Sequence[Earlier], sampler: Any
    ) -> None:
        super().__init__(space, trials, earlier)
        self._space = space
        self._ray = sampler
        if not isinstance(self._ray, RaySearcher):
            raise InputError(
                f"search.sampler: {type(self._ray).__name__} is no ray.tune.search.Searcher, and "
                "no sampler of Optuna's. Name one of those, such as tpe."
            )
        if (
            space.has_trade_offs
            or space.settings.search.learn_from
            or space.kind is CodeKind.OBJECTIVE
        ):
            raise InputError(
                "search.sampler: a searcher of Ray Tune needs its space beforehand, and hears of "
                "one metric in this study alone. So it cannot serve an Optuna objective, "
                "constraints, several objectives or search.learn_from. Remove those or this."
            )
        domains = {name: _domain(axis) for name, axis in all_axes(space.tree)[0].items()}
        try:
            self._ray.set_search_properties(space.metric, space.mode, domains)
        except Exception as error:
            raise InputError(
                f"search.sampler: {type(self._ray).__name__} cannot search this space "
                f"({str(error).rstrip('.')}). Change the parameters, or name another sampler."
            ) from error
        self._asked: dict[str, list[str]] = {}
        """The searcher's ids of the proposals that it awaits, by their fingerprints."""
        self._untold: dict[int, Run] = {}
        self._results: dict[str, Run] = {}
        self._count = 0
        self._ending: str | None = None

    @property
    def ending(self) -> str | None:
        return self._ending

    def tell(self, run: Run, rungs: Iterable[int]) -> None:
        super().tell(run, rungs)
        if run.competes and fingerprint(run.params) not in self._results:
            self._untold[run.number] = run

    def propose(self) -> dict[str, Any] | None:
        if (params := self._queued()) is not None:
            return params
        for run in list(self._untold.values()):
            if not run.running and (run.losses or run.broken or run.stopped):
                self._complete(self._untold.pop(run.number))
        for _ in range(len(self._told) + 1):
            params = self._suggest()
            if params is None or self.is_new(params):
                break
            if known := self._results.get(fingerprint(params)):
                self._complete(known)
        return params

    def _suggest(self) -> dict[str, Any] | None:
        if (config := self._next_config()) is None:
            return None
        values = {
            k: v.item() if isinstance(v, np.generic) else v for k, v in flatten(config).items()
        }

        def value_of(name: str, axis: BaseDistribution) -> Any:
            if name not in values:
                raise InputError(
                    f"search.sampler proposed no '{name}', only {', '.join(values)}. Make the "
                    "searcher without a space of its own, or give its space these names."
                )
            return values[name]

        params = draw(self._tree, value_of)
        self._asked.setdefault(fingerprint(params), []).append(self._trial_id)
        return params

    @property
    def _trial_id(self) -> str:
        return f"{self._count:05d}"

    def _next_config(self) -> dict[str, Any] | None:
        """Ask the searcher. Its None means "ask again", which may wait while a result is due."""
        for _ in range(_MOST_REQUESTS):
            self._count += 1
            config = self._ray.suggest(self._trial_id)
            if isinstance(config, str) and config == RaySearcher.FINISHED:
                self._ending = "the sampler has nothing more to propose"
                return None
            if config is not None or any(run.running for run in self._untold.values()):
                return config
        self._ending = f"the sampler proposed nothing {_MOST_REQUESTS} times in a row"
        return None

    def _complete(self, run: Run) -> None:
        key, space = fingerprint(run.params), self._space
        failed = run.broken or not run.losses or not math.isfinite(run.losses[-1])
        self._results[key] = run
        score = math.nan if failed else run.losses[-1] * (1 if space.mode == "min" else -1)
        for trial_id in (ids := self._asked.pop(key, [])):
            result = None if failed else {space.metric: score, "training_iteration": 1}
            self._ray.on_trial_complete(trial_id, result, error=failed)
        point = {name: value for name, (value, _) in locate(self._tree, run.params).items()}
        if not (ids or failed) and len(point) == len(self._cube.axes):
            with suppress(NotImplementedError):
                self._ray.add_evaluated_point(point, score)


def _domain(axis: Any) -> Any:
    if isinstance(axis, CategoricalDistribution):
        return tune.choice(list(axis.choices))
    if isinstance(axis, IntDistribution):  # Tune leaves out the upper bound
        return (tune.lograndint if axis.log else tune.randint)(axis.low, axis.high + 1)
    return (tune.loguniform if axis.log else tune.uniform)(axis.low, axis.high)

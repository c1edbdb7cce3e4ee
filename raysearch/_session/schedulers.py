"""Makes the scheduler that a space asks for. Ray is imported only if that needs it."""

from collections.abc import Callable, Sequence

from optuna.samplers import BaseSampler

from .._ray.adapters.given_objects import make_given
from .._search.samplers.evidence import Earlier
from .._search.samplers.objective_searcher import ObjectiveSearcher
from .._search.samplers.searcher import Searcher
from .._search.schedulers.branching import Branching
from .._search.schedulers.halving import Halving
from .._search.schedulers.pbt import PopulationBasedTraining
from .._search.schedulers.pruner import Pruner
from .._search.schedulers.pruning import PrunerScheduler
from .._search.schedulers.scheduler import Scheduler
from .._space.code_kind import CodeKind
from .._space.settings import SCHEDULERS
from .._space.space import Space

_OURS: dict[str, Callable[..., Scheduler]] = {
    "halving": Halving,
    "branching": Branching,
    "pbt": PopulationBasedTraining,
}


def make_scheduler(space: Space, earlier: Sequence[Earlier] = (), slots: int = 1) -> Scheduler:
    if space.scheduler in _OURS:
        return _OURS[space.scheduler](space, earlier, slots, make_searcher)
    given = None
    if space.scheduler not in SCHEDULERS:
        options = space.settings.search.scheduler_options
        given = make_given("search.scheduler", space.scheduler, options, space)
    if isinstance(given, Pruner):
        return PrunerScheduler(given, space, earlier, slots, make_searcher)
    from .._ray.adapters.schedulers import TuneScheduler, make_named

    tune = make_named(space) if space.scheduler in SCHEDULERS else given
    return TuneScheduler(tune, space, earlier, slots, make_searcher)


def make_searcher(space: Space, trials: float, earlier: Sequence[Earlier]) -> Searcher:
    search, sampler = space.settings.search, None
    if search.has_sampler_object:
        sampler = make_given("search.sampler", search.sampler_name, search.sampler_options, space)
        if not isinstance(sampler, BaseSampler):
            from .._ray.adapters.searcher import TuneSearcher

            return TuneSearcher(space, trials, earlier, sampler)
    kind = ObjectiveSearcher if space.kind is CodeKind.OBJECTIVE else Searcher
    return kind(space, trials, earlier, sampler)

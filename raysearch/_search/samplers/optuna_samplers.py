"""Optuna's own samplers, by the names that `search.sampler` takes."""

import inspect
import warnings
from importlib.util import find_spec
from typing import Any

import optuna

from ..._base.errors import InputError, suggest
from ..._space.settings import SAMPLERS, Search

REMEMBERS = ("cmaes", "nsgaii", "nsgaiii", "qmc")
"""These leave notes in the study as they propose, such as each trial's generation."""

_TOY_TRIALS = 12


def optuna_sampler(search: Search, seed: int) -> optuna.samplers.BaseSampler:
    """Make a fresh sampler for one proposal. Raise `InputError` for options that it refuses."""
    name, options = search.sampler_name, search.sampler_options
    kind = getattr(optuna.samplers, SAMPLERS[name])
    takes = [key for key in inspect.signature(kind).parameters if key != "seed"]
    for key in options.keys() - set(takes):
        advice = "Use search.seed." if key == "seed" else suggest(key, takes)
        raise InputError(f"search.sampler: {kind.__name__} takes no '{key}'. {advice}")
    if name == "cmaes" and not find_spec("cmaes"):
        raise InputError("search.sampler: cmaes needs a package. Run: pip install cmaes")
    given: dict[str, Any] = {"seed": seed}
    if name == "qmc":  # its seed picks the sequence, which must stay the same
        given = {"seed": search.seed, "independent_sampler": optuna.samplers.RandomSampler(seed)}
    with warnings.catch_warnings(action="ignore"):
        return kind(**given | options)


def try_sampler(search: Search) -> None:
    """Check the sampler's options in a toy study, since most are first used after some trials."""
    if search.sampler_name not in SAMPLERS:
        return
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna_sampler(search, 0))
        with warnings.catch_warnings(action="ignore"):
            for _ in range(_TOY_TRIALS if search.sampler_options else 0):
                trial = study.ask()
                study.tell(trial, trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"search.sampler: {SAMPLERS[search.sampler_name]} refuses {search.sampler_options} "
            f"({str(error).rstrip('.')}). Fix or remove the options."
        ) from error
    finally:
        optuna.logging.set_verbosity(verbosity)

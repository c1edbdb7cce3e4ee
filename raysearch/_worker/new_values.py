"""Makes a fork's new values hold, though its parent's checkpoint has the old ones.

An optimiser's state holds its rate and its weight decay, so loading it would undo the change.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

Changed = Mapping[str, tuple[Any, Any]]
"""The old and the new value of each parameter that changes."""

_STARTING_RATES = ("initial_lr", "base_lrs", "max_lr", "min_lr", "max_lrs")


def with_new_values(saved: Any, fresh: Any, changed: Changed) -> Any:
    """Return a saved state, with what follows from the new values taken from a fresh one.

    `fresh` is the state of the same objects as they were made under the new values. A number is
    taken from it if it differs from the saved one just as some parameter does. So is all that the
    saved state lacks, such as the network of a loss that had no weight before.
    """
    if isinstance(saved, Mapping) and isinstance(fresh, Mapping):
        merged = type(saved)(saved) if isinstance(saved, dict) else dict(saved)
        for key, value in fresh.items():
            is_new = key not in saved or key in _STARTING_RATES
            merged[key] = value if is_new else with_new_values(saved[key], value, changed)
        if "params" in saved and _is_number(saved.get("lr")) and _is_number(fresh.get("lr")):
            merged |= _rates(saved, fresh, changed)
        return merged
    if type(saved) in (list, tuple) and isinstance(fresh, list | tuple):
        pairs = zip(saved, fresh, strict=False)
        items = [with_new_values(old, new, changed) for old, new in pairs]
        return type(saved)(items) if len(saved) == len(fresh) else saved
    return fresh if _follows(saved, fresh, changed) else saved


@contextmanager
def kept_on_loading(changed: Changed) -> Iterator[None]:
    """Have torch's optimisers and schedulers keep the new values when code loads their states."""

    def keeping(load: Any) -> Any:
        @wraps(load)
        def load_state_dict(self: Any, state_dict: Any) -> Any:
            return load(self, with_new_values(state_dict, self.state_dict(), changed))

        return load_state_dict

    kinds: list[Any] = [LRScheduler, Optimizer]
    for kind in kinds:
        kinds += kind.__subclasses__()
    with ExitStack() as patches:
        for kind in set(kinds):
            if load := vars(kind).get("load_state_dict"):
                patches.callback(setattr, kind, "load_state_dict", load)
                kind.load_state_dict = keeping(load)
        yield


def _rates(saved: Mapping[str, Any], fresh: Mapping[str, Any], changed: Changed) -> dict[str, Any]:
    """Scale the rate of an optimiser's group, which may have decayed, as its start has changed."""
    new = float(fresh.get("initial_lr", fresh["lr"]))
    olds = (old for old, value in changed.values() if _is_number(old) and value == new)
    if not (old := saved.get("initial_lr") or next(olds, None)) or old == new:
        return {}
    rates = {"lr": new if saved["lr"] == old else saved["lr"] * (new / old)}
    return rates | ({"initial_lr": new} if "initial_lr" in saved else {})


def _follows(saved: Any, fresh: Any, changed: Changed) -> bool:
    """Say whether two numbers differ as some parameter does, by its factor or by its amount."""
    if not (_is_number(saved) and _is_number(fresh)) or saved == fresh:
        return False
    before, now = float(saved), float(fresh)
    return (
        any(
            (old and before and math.isclose(now / before, new / old, rel_tol=1e-6))
            or math.isclose(abs(now - before), abs(new - old), rel_tol=1e-6)
            for old, new in changed.values()
            if _is_number(old)
            and _is_number(new)
            and isinstance(old, float) | isinstance(new, float)
        )
        or (before, now) in changed.values()
    )


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0 and value.is_floating_point()
    return type(value) in (int, float)

"""Makes a fork's new values hold, though its parent's checkpoint has the old ones.

An optimiser's state holds its rate and its weight decay, so loading it would undo the change. Each
parameter group and each scheduler therefore notes in its own state what it was built with. When a
fork loads that state, a key that the fork has built otherwise follows from the new values. A
counter or a moment starts alike under any values, and so it is always taken from the checkpoint.
"""

from __future__ import annotations

import functools
import json
import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..patches.imports import after_import
from ..patches.training import unless_it_fails

BUILT = "raysearch_built"
"""The key of that note. It is JSON text, which any checkpoint format holds and leaves alone."""

_changed: Mapping[str, Sequence[Any]] | None = None
"""The old and the new value of each parameter that changes now. None turns the patches off."""
_schedulers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_is_watching = False


def keep(changed: Mapping[str, Sequence[Any]] | None) -> None:
    """From now on, note what optimisers and schedulers are built with, and keep these changes."""
    global _changed, _is_watching
    _changed = changed
    if changed is not None and not _is_watching:
        _is_watching = True
        after_import("torch", unless_it_fails(_patch_torch))
        after_import("timm.scheduler.scheduler", unless_it_fails(_patch_timm))


@contextmanager
def kept(changed: Mapping[str, Sequence[Any]] | None) -> Iterator[None]:
    """As `keep`, within the block."""
    before = _changed
    keep(changed)
    try:
        yield
    finally:
        keep(before)


def _patch_torch(torch: Any) -> None:
    _wrap(torch.optim.Optimizer, "add_param_group", _add_group)
    _wrap(torch.optim.Optimizer, "load_state_dict", _load_optimizer)
    schedulers = torch.optim.lr_scheduler
    base = getattr(schedulers, "LRScheduler", None) or schedulers._LRScheduler
    _patch_schedulers(base)
    if not issubclass(schedulers.ReduceLROnPlateau, base):  # before torch 2.2
        _patch_schedulers(schedulers.ReduceLROnPlateau)


def _patch_timm(module: Any) -> None:
    _patch_schedulers(module.Scheduler)


def _patch_schedulers(base: Any) -> None:
    """Patch a class and all of its subclasses, also those that are defined later."""

    def patch(kind: Any) -> None:
        _wrap(kind, "__init__", _build_scheduler)
        _wrap(kind, "load_state_dict", _load_scheduler)

    def on_subclass(kind: Any, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        patch(kind)

    kinds = [base]
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
        patch(kind)
    base.__init_subclass__ = classmethod(on_subclass)


def _wrap(kind: Any, name: str, around: Callable[..., Any]) -> None:
    method = vars(kind).get(name)
    if method is None:
        return

    @functools.wraps(method)
    def patched(*args: Any, **options: Any) -> Any:
        if _changed is None:
            return method(*args, **options)
        return around(method, *args, **options)

    setattr(kind, name, patched)


def _add_group(add: Any, optimizer: Any, *args: Any, **options: Any) -> None:
    add(optimizer, *args, **options)
    for group in optimizer.param_groups[-1:]:
        group[BUILT] = json.dumps(_settings(group))


def _build_scheduler(init: Any, scheduler: Any, *args: Any, **options: Any) -> None:
    """A subclass's constructor ends last, so its note stands."""
    init(scheduler, *args, **options)
    with suppress(Exception):  # a subclass may lack a part of its state until then
        for group in scheduler.optimizer.param_groups:  # it has added keys such as `initial_lr`
            group[BUILT] = json.dumps({**_settings(group), **json.loads(group[BUILT])})
        state = {key: value for key, value in scheduler.state_dict().items() if key != BUILT}
        setattr(scheduler, BUILT, json.dumps(_plain(state)))
        _schedulers[id(scheduler)] = scheduler


def _load_optimizer(load: Any, optimizer: Any, state_dict: Any, *args: Any, **options: Any) -> Any:
    groups = optimizer.param_groups
    if isinstance(state_dict, Mapping) and len(state_dict.get("param_groups", ())) == len(groups):
        merged = list(map(_group_with_new_values, state_dict["param_groups"], groups))
        state_dict = {**state_dict, "param_groups": merged}
    result = load(optimizer, state_dict, *args, **options)
    _refresh_last_rates()
    return result


def _load_scheduler(load: Any, scheduler: Any, state_dict: Any, *args: Any, **options: Any) -> Any:
    note = getattr(scheduler, BUILT, None)
    if note and isinstance(state_dict, Mapping):
        fresh = scheduler.state_dict()
        if _changed and BUILT in state_dict:
            state_dict = _merged(json.loads(state_dict[BUILT]), json.loads(note), state_dict, fresh)
        elif _changed and "base_lrs" in fresh:
            state_dict = {**state_dict, "base_lrs": fresh["base_lrs"]}
        if BUILT in fresh:
            state_dict = {**state_dict, BUILT: note}
    result = load(scheduler, state_dict, *args, **options)
    _refresh_last_rates()
    return result


def _refresh_last_rates() -> None:
    """Until its next step, a scheduler's `get_last_lr` would give the parent's rates."""
    for scheduler in list(_schedulers.values()) if _changed else ():
        if hasattr(scheduler, "_last_lr"):
            rates = (group["lr"] for group in scheduler.optimizer.param_groups)
            scheduler._last_lr = [lr.clone() if hasattr(lr, "clone") else lr for lr in rates]


def _group_with_new_values(saved: Any, fresh: Any) -> Any:
    """A setting that the training has moved, as a decay moves the rate, keeps its factor."""
    if BUILT not in fresh:
        return saved
    group = {**saved, BUILT: fresh[BUILT]}
    if not _changed:
        return group
    new = json.loads(fresh[BUILT])
    old = json.loads(saved[BUILT]) if BUILT in saved else _as_it_began(saved, new)
    start = "initial_lr" if "initial_lr" in old and "initial_lr" in new else "lr"
    for key, value in saved.items():
        # A scheduler that is built after the loading takes its starting rates from the group.
        is_rate = key == "lr" or (str(key).endswith("_lr") and not (key in old and key in new))
        name = start if is_rate else key
        before, now = old.get(name), new.get(name)
        if before is None or now is None or before == now:
            continue
        if _plain(value) == before and not hasattr(value, "clone"):
            group[key] = now if isinstance(now, float) else fresh.get(key, now)
        elif isinstance(_plain(value), float) and not (before or value):
            group[key] = value + now
        elif isinstance(_plain(value), float) and before and not _is_restored(value, before, now):
            group[key] = value * (now / before)
    return group


def _is_restored(value: Any, before: float, now: float) -> bool:
    """Say whether the code has built its optimiser with the decayed rate that it had saved."""
    factors = (b / a for a, b in _number_changes() if a)
    return bool(value == now) and not any(math.isclose(f, now / before) for f in factors)


def _as_it_began(saved: Any, new: dict[str, Any]) -> dict[str, Any]:
    """Stand in for the note of a group that was saved without one."""
    old = {key: value for key, value in _settings(saved).items() if not isinstance(value, int)}
    if "initial_lr" in old:
        return {**old, "lr": old["initial_lr"]}
    factors = (a / b for a, b in _number_changes() if b and b == new.get("lr"))
    return {**old, "lr": new.get("lr") and new["lr"] * next(factors, 1.0)}


def _number_changes() -> list[Sequence[Any]]:
    pairs = (_changed or {}).values()
    return [pair for pair in pairs if all(isinstance(each, (int, float)) for each in pair)]


def _merged(old: Any, new: Any, saved: Any, fresh: Any) -> Any:
    """Take from `fresh` what is now built otherwise, if the training left it as it was built."""
    if old == new:
        return saved
    if _plain(saved) == old:
        return fresh
    parts = old, new, saved, fresh
    if all(isinstance(part, Mapping) for part in parts):
        return {
            key: _merged(old.get(key), new.get(key), value, fresh.get(key, value))
            for key, value in saved.items()
        }
    if all(isinstance(part, list) and len(part) == len(old) for part in parts):
        return list(map(_merged, *parts))
    return saved


def _settings(group: Any) -> dict[str, Any]:
    left_out = "params", "param_names", BUILT
    return {str(key): _plain(value) for key, value in group.items() if key not in left_out}


def _plain(value: Any) -> Any:
    """Return what JSON gives back for a value, with None for what it cannot hold."""
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(part) for part in value]
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return value if isinstance(value, (int, float, str)) else None

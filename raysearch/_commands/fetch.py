"""`raysearch fetch`: fills the caches, for nodes that cannot download."""

from collections.abc import Iterator
from contextlib import chdir
from typing import Any

from .._base.console import say
from .._base.environment import quiet_libraries
from .._base.logs import terminal_log
from .._base.nested import MISSING
from .._space.params.tree import Choice, Range, build, searched
from .._space.space import Space
from .._trainable.user_code import find_trainable


def fetch(space: Space) -> None:
    """Download what a space names, by running the trainable's `check` on each of its choices."""
    with quiet_libraries(), terminal_log(), chdir(space.folder):
        import torch
        from huggingface_hub.constants import HF_HUB_CACHE

        trainable, said = find_trainable(space.settings.trainable), set()
        for params in (space.example, *map(trainable.Params.model_validate, _variants(space))):
            for line in trainable.check(params, None) or ():
                if line not in said:
                    said.add(line)
                    say(line)
        say(f"All is cached, in {HF_HUB_CACHE} and {torch.hub.get_dir()}.")


def _variants(space: Space) -> Iterator[dict[str, Any]]:
    """Yield parameters for each text choice outside the schedule, as it may name a network."""
    for leaf, when in searched(space.tree):
        if isinstance(leaf, Choice) and "schedule" not in leaf.path:
            for value in (value for value in leaf.values if isinstance(value, str | dict)):
                yield _trial_with(space, {**when, leaf.name: value})


def _trial_with(space: Space, chosen: dict[str, Any]) -> dict[str, Any]:
    def pick(leaf: Range | Choice) -> Any:
        usual = leaf.values[0] if isinstance(leaf, Choice) else leaf.low
        return chosen.get(leaf.name, usual if leaf.default is MISSING else leaf.default)

    return build(space.tree, pick)

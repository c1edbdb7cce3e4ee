"""Writes the two files that the HTML report offers: the winner's space, and the narrowed one."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from .._base.errors import InputError
from .._base.nested import MISSING, map_leaves
from .._space.loading import resolve_space
from .._space.params.tree import Choice, Range
from .._space.python_objects import will_last
from .._space.yaml.document import Document, Place, to_yaml
from .._trainable.user_code import in_file
from .data import Entry, Leaf, ReportData

# These speak of the old ranges, or of what the first search was to reach.
_OUTDATED = ("try_first", "learn_from", "target")


class Spaces:
    """Writes the winner's and the narrowed search space, from the one that the study stored."""

    def __init__(self, data: ReportData, winner: Entry) -> None:
        assert data.document
        self._data, self._winner = data, winner
        self._keys = dict(data.document.data)
        if (place := in_file(self._keys.get("trainable"))) and not will_last(place[0]):
            copy = data.folder.sources / winner.record.source / place[0].name
            self._keys["trainable"] = f"{copy}:{place[1]}"
        if place and (home := Path(data.study.manifest.folder)).is_dir():
            self._keys["folder"] = str(home)  # the code may open files by relative paths

    def winner(self) -> str:
        searching = ("budget", "resources", "search", "checkpoints", "constraints", "params")
        keys = {k: v for k, v in self._keys.items() if k not in (*searching, "recipe")}
        search: dict[str, Any] = {"seed": self._winner.record.seed}
        score = self._keys["search"].get("score")  # for a class, `best` is only the default
        if score == "last" or (score and "own_loop" in self._data.study.notes):
            search["score"] = score
        return to_yaml(
            keys | {"search": search} | self._data.study.training_keys(self._winner.trial)
        )

    def narrowed(self, changes: Mapping[Leaf, Any]) -> str:
        heading = "# The space with the advice applied. Its defaults are the winner's values.\n"
        if self._winner.trial.recipe:
            heading += (
                "# Those are only its first. Its recipe, in winner.yml, changes them later.\n"
            )
        return heading + to_yaml(self._changed(changes))

    def allows(self, old: Leaf, new: Leaf) -> bool:
        """Whether the trainable takes `new` in place of `old`. True if it cannot be asked."""
        return self._loads({old: new}) or not self._can_ask

    @cached_property
    def _can_ask(self) -> bool:
        return self._loads({})

    def _loads(self, changes: Mapping[Leaf, Any]) -> bool:
        place = Place("the narrowed space", self._data.folder.path)
        with suppress(InputError):
            resolve_space("narrowed", Document(self._changed(changes), {(): place}), ())
            return True
        return False

    def _changed(self, changes: Mapping[Leaf, Any]) -> dict[str, Any]:
        def written(node: Any) -> Any:
            if not isinstance(node, Range | Choice):
                return node
            default = (self._data.founder or self._winner).values.get(node, node.default)
            leaf = changes.get(node, node)
            block: dict[str, Any]
            if isinstance(leaf, Range):
                block = {leaf.kind: [leaf.low, leaf.high, *([leaf.q] if leaf.q else [])]}
                extras = {"or": leaf.otherwise, "default": default}
            elif isinstance(leaf, Choice):
                branches = leaf.branches and {v: leaf.branches[v] for v in leaf.values}
                block = {"choice": map_leaves(written, branches) or leaf.values}
                extras = {"default": default}
            else:
                return leaf
            return block | {key: value for key, value in extras.items() if value is not MISSING}

        blocks = {
            name: {key: value for key, value in self._keys[name].items() if key not in _OUTDATED}
            for name in ("budget", "search")
        }
        keys = {key: value for key, value in self._keys.items() if key != "params"}
        # An Optuna objective keeps its own distributions where there is no advice.
        own, tree = self._data.written_tree, self._data.tree
        named = own.keys() | {leaf.name for leaf, new in changes.items() if new is not leaf}
        params = map_leaves(written, {name: tree[name] for name in tree if name in named})
        return keys | blocks | {"params": params}

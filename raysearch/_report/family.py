"""The family tree of a study's forks, and how each trial's values changed as it trained."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from .._base.nested import dig, dotted
from .._space.params.tree import Range
from .._space.recipe import changes
from .._study.trial import TrialRecord
from .data import ReportData


def family(data: ReportData) -> dict[str, Any]:
    """Return plain JSON: a row for each fork and each parent, and each value that forks changed."""
    records = {record.number: record for record in data.records if record.confirms is None}
    children = defaultdict(list)
    for record in records.values():
        if record.parent in records:
            children[record.parent].append(record)

    def descend(record: TrialRecord) -> Iterator[TrialRecord]:
        yield record
        # With the latest forks nearest to their parent, no two lines of the tree cross.
        for child in sorted(children.get(record.number, ()), key=lambda each: -each.inherited):
            yield from descend(child)

    roots = [r for r in records.values() if r.number in children and r.parent not in records]
    members = [member for root in roots for member in descend(root)]
    changed = {name for member in members for name in _changed_names(member)}
    ranges = {dotted(leaf.path): leaf for leaf in data.leaves if isinstance(leaf, Range)}
    shown = [leaf for name, leaf in ranges.items() if name in changed]
    # A value that comes with one policy alone has no course to follow.
    shown = [leaf for leaf in shown if all(None not in _course(m, leaf)[1] for m in members)]
    winners = data.study.lineage(data.study.best) if data.study.best else []
    return {
        "members": [
            {
                "number": member.number,
                "parent": member.parent,
                "start": member.inherited,
                "end": member.step,
                "changes": _last_changes(member),
                "values": [_course(member, leaf) for leaf in shown],
            }
            for member in members
        ],
        "values": [{"name": dotted(leaf.path), "log": leaf.log} for leaf in shown],
        "winners": [trial.number for trial in winners],
    }


def _changed_names(record: TrialRecord) -> set[str]:
    return {name for a, b in pairwise(record.recipe) for name in changes(a.params, b.params)}


def _last_changes(record: TrialRecord) -> list[tuple[str, Any]]:
    if len(record.recipe) < 2:
        return []
    changed = changes(record.recipe[-2].params, record.params)
    return [(name, value) for name, value in changed.items() if value is not None]


def _course(record: TrialRecord, leaf: Range) -> list[list[Any]]:
    """Return the steps at which a value took effect, with the trial's last, and the values."""
    values = [dig(stage.params, leaf.path, None) for stage in record.stages]
    return [[*(stage.step for stage in record.stages), record.step], [*values, values[-1]]]

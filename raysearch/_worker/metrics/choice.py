"""Picks the one curve that the metric's name means, or lists those that it could mean."""

import itertools
import json
import re
from dataclasses import replace

from .collector import Collector
from .curves import Curve, curves_of
from .query import Query, has_words
from .words import ANNOUNCING, AVERAGING, FILLING, SETTING, Words, is_role, role_of

_MOST_LISTED, _MOST_TAGS = 8, 8
_LONGEST_SAMPLE, _KEPT_START, _KEPT_AROUND_NAME, _AFTER_NAME = 160, 60, 90, 40


def all_curves(collector: Collector, steps: int | None) -> list[Curve]:
    """Returns the curves with the metric's name, less other ranks and summed-up batches."""
    curves = [
        curve
        for series in collector.series
        for curve in curves_of(series, collector, steps)
        if not _is_setting(curve, collector)
    ]
    if any("rank-0" in curve.series.tags for curve in curves):
        curves = [c for c in curves if not any(re.match("rank-[1-9]", t) for t in c.series.tags)]
    for summary in list(curves):
        batches = [curve for curve in curves if _sums_up(summary, curve)]
        if batches and summary in curves:
            own = max(batches, key=lambda curve: _last_before(curve, summary))
            summary.inherited = own.tags[len(own.series.origin) :]
            curves.remove(own)
    return sorted(curves, key=lambda curve: curve.shown.order)


def candidates(curves: list[Curve], query: Query) -> list[Curve]:
    """Returns the curves that the name may mean. It is clear if exactly one is left."""
    named = [curve for curve in curves if _fits(curve, query)]
    left = [curve for curve in named if not _announces(curve, query)] or named
    if any(len(curve.points) > 1 for curve in left):
        main = max(left, key=lambda c: (c.selection.timed and c.rounds > 1, _variety(c)))
        left = [curve for curve in left if curve is main or not _is_aside(curve, main)]
    left = _without_repeats(left)
    if query.ordinal:
        return left[query.ordinal - 1 : query.ordinal]
    # Ranking trials by their training score is rarely meant, if there is any other.
    if len(left) == 1 and left[0].role == "train":
        left += [curve for curve in named if curve.role in ("val", "test")][:1]
    return left


def refusal(metric: str, rivals: list[Curve], curves: list[Curve], where: str) -> str:
    """Lists the curves, each with a sample and the name that picks it."""
    usable = [curve for curve in rivals if curve.points or curve.series.running]
    if not usable:
        return (
            f"{where} has '{metric}' only as a running mean that is not given at the last "
            f"batch, or for single batches, as in: {rivals[0].shown.sample}\n"
            "Name a number that it gives for the whole pass."
        )
    # A value that comes once, after them all, may be their mean.
    last = max(point.order for curve in usable for point in (curve.shown, *curve.points))
    closing = [c for c in curves if len(c.points) == 1 and c.shown.order > last][:_MOST_LISTED]
    closing = [curve for curve in closing if _fits(curve, Query.of(metric))]
    lines = [f"'{metric}' fits {len(rivals)} series in {where}. Write one of these:"]
    for curve in usable[:_MOST_LISTED]:
        name = exact_name(curve, curves, metric)
        lines.append(f"  metric: {written(name)}")
        lines.append(f"      for {curve.shown.value:g} in: {sample_of(curve)}")
    if len(usable) > _MOST_LISTED:
        lines.append(f"  and {len(usable) - _MOST_LISTED} more.")
    for curve in closing:
        lines.append(f"  metric: {written(exact_name(curve, curves, metric))}")
        lines.append(f"      for {curve.shown.value:g}, given once, in: {sample_of(curve)}")
    return "\n".join(lines)


def written(name: str) -> str:
    """Returns the name as it must stand in a YAML file."""
    plain = re.fullmatch(r"[^\W\d][\w /.@()\[\]'-]*", name)
    return name if plain else json.dumps(name, ensure_ascii=False)


def sample_of(curve: Curve) -> str:
    """Returns a line of the curve, cut down to the part around its name."""
    text = " ".join(curve.shown.sample.split())
    end = text.lower().rfind(curve.series.name.lower()) + _AFTER_NAME
    if end > _LONGEST_SAMPLE:
        text = f"{text[:_KEPT_START]} ... {text[end - _KEPT_AROUND_NAME :]}"
    heading = f"  (under '{' '.join(curve.headings)}')" if curve.headings else ""
    return text[:_LONGEST_SAMPLE] + heading


def exact_name(curve: Curve, curves: list[Curve], metric: str) -> str:
    """Returns the shortest `metric` that picks this curve alone."""
    tags = [tag for tag in dict.fromkeys((*curve.tags, *_counters(curve))) if tag not in FILLING]
    tags.sort(key=lambda tag: not role_of([tag]))
    name = curve.series.name
    for words in (w for count in (1, 2) for w in itertools.combinations(tags[:_MOST_TAGS], count)):
        spelt = " ".join([*(_as_printed(word, curve) for word in words), name])
        if candidates(curves, Query.of(spelt)) == [curve]:
            return spelt
    base = re.sub(r"\[\d+\]$", "", metric)
    for number in range(1, len(curves) + 1):
        if candidates(curves, replace(Query.of(base), ordinal=number)) == [curve]:
            return f"{base}[{number}]"
    return base


def _as_printed(word: str, curve: Curve) -> str:
    found = re.search(rf"\b{re.escape(word)}\b", curve.shown.sample, re.I)
    return found[0] if found else word


def _counters(curve: Curve) -> Words:
    return tuple(name for name in curve.series.counters if name)


def _fits(curve: Curve, query: Query) -> bool:
    words = query.words_for(curve.series.name)
    return words is not None and has_words((*curve.tags, *_counters(curve)), words)


def _variety(curve: Curve) -> int:
    return len({point.value for point in curve.points})


def _announces(curve: Curve, query: Query | None = None) -> bool:
    return bool(ANNOUNCING.intersection(curve.series.tags) - set(query.words if query else ()))


def _is_setting(curve: Curve, collector: Collector) -> bool:
    """Whether it is one value that is called a setting, or that precedes all epochs and steps."""
    series = curve.series
    if (
        curve.shown.at.update
        or _variety(curve) != 1
        or series.counters
        or curve.shown.step
        or curve.shown.position
    ):
        return False
    words = {part for tag in (*series.tags, *curve.headings) for part in tag.split("_")}
    counted, last = collector.counted, curve.points[-1].order
    if counted and last >= counted[0]:
        return False
    return bool(SETTING & words) or (len(counted) > 1 and not series.origin)


def _sums_up(summary: Curve, batches: Curve) -> bool:
    """Whether one curve gives a result for each pass over the data, and the other its progress."""
    if summary.series is batches.series or not summary.points or _announces(summary):
        return False
    if summary.shown.position or summary.role not in (None, batches.role):
        return False
    if summary.series.origin == batches.series.origin and _is_other_thing(summary, batches):
        return False
    if not batches.shown.position:
        finer = len(batches.points) > len(summary.points) or "batch" in batches.series.counters
        if not (batches.shown.step and finer):
            return False
        coarser = summary.series.own_epoch or AVERAGING.intersection(summary.tags)
        if summary.shown.step and not coarser:
            return False
    if not batches.points:
        return True
    first, last = summary.points[0].order, batches.points[-1].order
    if first < batches.points[0].order:
        return False
    interleaved = first < last and len(summary.points) >= batches.rounds - 1
    return (
        interleaved
        or (first < last and not batches.clocked and not batches.shown.position)
        or (batches.rounds == 1 and (batches.clocked or bool(batches.role and summary.role)))
    )


def _is_other_thing(summary: Curve, batches: Curve) -> bool:
    """Whether the summary is of a variant, such as `EMA` or `top-5`, that the batches are not."""
    extra = set(summary.series.tags) - set(batches.series.tags)
    return any(tag == "ema" or re.search(r"-\d+$", tag) for tag in extra if not is_role(tag))


def _last_before(batches: Curve, summary: Curve) -> int:
    orders = [point.order for point in (*batches.points, *batches.series.unfinished)]
    return max((order for order in orders if order < summary.points[0].order), default=0)


def _is_aside(curve: Curve, main: Curve) -> bool:
    """Whether a curve is a remark before or after the training, and no rival of the main one."""
    if not curve.points:
        return main.rounds > 1 and curve.shown.order > main.points[-1].order
    if len(curve.points) == 1:
        return True
    before = curve.points[-1].order < main.points[0].order
    after = curve.points[0].order > main.points[-1].order
    counts = bool(curve.series.counters) and curve.rounds > 1
    return (before or after) and main.selection.timed and main.rounds > 1 and not counts


def _without_repeats(curves: list[Curve]) -> list[Curve]:
    """Drops each curve that only says again what another says."""
    kept: list[Curve] = []
    by_detail = sorted(curves, key=lambda c: (-len(c.points), c.shown.rounding, c.shown.order))
    for curve in by_detail:
        if not any(_may_be_one(curve, other) and curve.repeats(other) for other in kept):
            kept.append(curve)
    return [curve for curve in curves if curve in kept]


def _may_be_one(curve: Curve, other: Curve) -> bool:
    return None in (curve.role, other.role) or curve.role == other.role

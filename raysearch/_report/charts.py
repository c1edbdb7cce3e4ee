"""The report's charts, as plain figures for plotly.js.

Plotly reads a little HTML in its labels, so the user's text is escaped here.
"""

import html
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from .._base.console import number
from .._search.halving import signed
from .._space.tree import Range
from .data import Entry, Facts, Leaf
from .importance import Importance
from .rates import Points, rate_curve
from .scales import from_share, is_number, to_share

Figure = dict[str, Any]

SHADES = ["#0b3c6f", "#14639e", "#2b8cbe", "#55afc9", "#7fc4c6", "#a3d0b8", "#c0cfb8"]
"""From the best trials to the worst."""
MOST_SCHEDULES = 300
MOST_AXES = 10

_ROLES = {"winner": "#e8590c", "defaults": "#7b2cbf"}
_FAILED = "#c92a2a"
_SCALE = [[index / (len(SHADES) - 1), shade] for index, shade in enumerate(SHADES)]
_POINTS_A_CURVE = 120


def progress(facts: Facts) -> Figure | None:
    """Every trial's score where it stood when that much training had been spent."""
    study, metric = facts.study, facts.study.metric
    stretches = [
        (report.time, report.step - before, record)
        for record in facts.records
        for before, report in zip(
            (0, *(r.step for r in record.reports)), record.reports, strict=False
        )
    ]
    spent, reached = 0.0, {}
    for _, steps, record in sorted(stretches, key=lambda stretch: stretch[0]):
        spent += steps / study.steps
        reached[record.name] = spent
    scored = [e for e in facts.entries if not e.broken and e.score is not None]
    if not scored:
        return None
    scored.sort(key=lambda entry: reached[entry.record.name])
    best: Points = []
    for entry in (e for e in scored if e.record.state == "complete"):
        assert entry.score is not None
        if not best or signed(entry.score, study.mode) < signed(best[-1][1], study.mode):
            best.append((reached[entry.record.name], entry.score))
    line = _line([[*best, (spent, best[-1][1])]] if best else [], SHADES[0], 2)
    line |= {"name": "best at full length", "showlegend": True, "hoverinfo": "skip"}
    line["line"]["shape"] = "hv"
    dots = _dots(facts, scored, [reached[entry.record.name] for entry in scored], legend=True)
    x = _axis("training spent, in full trials") | {"rangemode": "tozero"}
    return _figure([line, *dots], x, _score_axis(facts, [e.score for e in scored], metric))


def curves(facts: Facts) -> Figure | None:
    metric = facts.study.metric
    lines: list[tuple[Entry, Points]] = [
        (entry, [(r.step, r.metrics[metric]) for r in entry.record.reports if metric in r.metrics])
        for entry in facts.entries
    ]
    if not any(len(points) > 1 for _, points in lines):
        return None
    traces = _shaded(facts, lines, markers=True)
    scores = [y for _, points in lines for _, y in points]
    return _figure(traces, _axis("step"), _score_axis(facts, scores, metric))


def schedules(facts: Facts) -> Figure | None:
    entries = facts.entries
    spread = entries[:: math.ceil(len(entries) / MOST_SCHEDULES) or 1]
    shown = {e.record.number: e for e in (*spread, *(e for e in entries if facts.role(e.record)))}
    lines = [(entry, rate_curve(entry.record, facts.study.steps)) for entry in shown.values()]
    rates = [y for _, points in lines for _, y in points if y > 0]
    if not rates:
        return None
    made = [(e, [p for p in points if p[0] <= e.record.step]) for e, points in lines]
    planned = [
        (entry, points[max(0, len(done) - 1) :])
        for (entry, points), (_, done) in zip(lines, made, strict=True)
        if len(done) < len(points)
    ]
    dotted: list[Figure] = [
        t | {"showlegend": False, "opacity": 0.55} for t in _shaded(facts, planned)
    ]
    for trace in dotted:
        trace["line"] |= {"dash": "dot", "width": 1}
    # Schedules that end at 0 would stretch the axis over many empty decades.
    peaks = [max(y for _, y in points) for _, points in lines if points]
    floor = max(min(rates), min(peak for peak in peaks if peak > 0) / 30)
    span = [math.log10(floor) - 0.1, math.log10(max(rates)) + 0.1]
    y = _axis("learning rate", span[1] - span[0]) | {"range": span}
    return _figure([*dotted, *_shaded(facts, made)], _axis("step"), y)


def against(facts: Facts, leaf: Leaf) -> Figure | None:
    entries = [e for e in facts.entries if leaf in e.values and e.score is not None]
    if len({repr(entry.values[leaf]) for entry in entries}) < 2:
        return None
    places, ticks = _positions(leaf, [entry.values[leaf] for entry in entries])
    if not isinstance(leaf, Range):  # spread out, so that the dots do not hide each other
        shifts = [(entry.record.number * 0.618 % 1 - 0.5) * 0.4 / len(ticks) for entry in entries]
        places = [place + shift for place, shift in zip(places, shifts, strict=True)]
    x = _axis("") | {"tickvals": [*ticks], "ticktext": [*ticks.values()]}
    x["tickangle"] = 0 if isinstance(leaf, Range) else "auto"
    scores = [entry.score for entry in facts.entries if entry.score is not None]
    dots = _dots(facts, entries, places, leaf=leaf)
    return _figure(dots, x, _score_axis(facts, scores, facts.study.metric))


def parallel(facts: Facts, importance: Importance | None) -> Figure | None:
    entries = [entry for entry in facts.entries if entry.score is not None][::-1]
    ordered = importance.shares if importance else facts.leaves
    # A parameter that only some branches have would bend the other trials' lines.
    leaves = [
        leaf
        for leaf in ordered
        if all(leaf in entry.values for entry in entries if entry.record.number)
        and len({repr(entry.values.get(leaf)) for entry in entries}) > 1
    ][:MOST_AXES]
    if len(leaves) < 2:
        return None
    dimensions = []
    for leaf in leaves:
        places, ticks = _positions(leaf, [entry.values.get(leaf) for entry in entries])
        span = [min(*places, *ticks), max(*places, *ticks)]
        words = [*map(html.unescape, ticks.values())]  # these ticks alone are drawn as they are
        axis = {"tickvals": [*ticks], "ticktext": words, "range": span}
        dimensions.append({"label": _text(leaf.name, 22), "values": _short(places), **axis})
    places = _short(entry.place for entry in entries)
    ends = {"range": [1, 0], "tickvals": [0, 1], "ticktext": ["best", "worst"]}
    dimensions.append({"label": "place", "values": places, **ends})
    # Plotly draws the highest colour value last, and the best lines belong on top.
    line = {"color": [1 - p for p in places], "colorscale": _SCALE, "reversescale": True}
    trace = {"type": "parcoords", "dimensions": dimensions, "line": line | {"cmin": 0, "cmax": 1}}
    return {"data": [trace], "layout": {"margin": {"l": 70, "r": 50, "t": 50, "b": 20}}}


def _positions(leaf: Leaf, values: Sequence[Any]) -> tuple[list[float], dict[float, str]]:
    """Where values lie on an axis from 0 to 1, and its ticks. Words lie to the left of numbers."""
    if not isinstance(leaf, Range):
        options = [*dict.fromkeys(map(number, [*leaf.values, *values]))]
        at = {name: index / max(1, len(options) - 1) for index, name in enumerate(options)}
        return [at[number(v)] for v in values], {x: _text(name, 16) for name, x in at.items()}
    numbers = [value for value in values if is_number(leaf, value)]
    shares = [0, 1, *(to_share(leaf, value) for value in numbers)]
    start, width = min(shares), max(shares) - min(shares)
    words = dict.fromkeys(number(value) for value in values if not is_number(leaf, value))
    at = {word: start - 0.2 * width * (index + 1) for index, word in enumerate(words)}
    ticks = {x: _text(word, 16) for word, x in at.items()}
    for value in _round_values(leaf, from_share(leaf, start), from_share(leaf, start + width)):
        ticks[to_share(leaf, value)] = f"{value:g}"
    return [to_share(leaf, v) if is_number(leaf, v) else at[number(v)] for v in values], ticks


def _round_values(leaf: Range, low: float, high: float) -> list[float]:
    """Up to six round numbers between the bounds."""
    if low >= high:
        return [low]
    if leaf.log and high > 9 * low:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        values = [m * 10.0**p for p in powers for m in ((1, 3) if high < 101 * low else (1,))]
    else:
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        gap = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= 5)
        gap = max(gap, 1) if leaf.integer else gap
        values = [k * gap for k in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
    inside = [v for v in values if low - 1e-9 * abs(low) <= v <= high + 1e-9 * abs(high)]
    return inside[:: math.ceil(len(inside) / 6) or 1]


def _dots(
    facts: Facts,
    entries: Sequence[Entry],
    xs: Sequence[float],
    legend: bool = False,
    leaf: Leaf | None = None,
) -> list[Figure]:
    size = 8 if len(entries) < 300 else 5
    styles: dict[str, Figure] = {
        "short of full length": {"color": SHADES[3], "symbol": "circle-open", "size": size - 1},
        "broke later": {"color": _FAILED, "symbol": "x-thin-open", "size": size - 1},
        "full length": {"color": SHADES[1], "size": size},
        "defaults": {"color": _ROLES["defaults"], "symbol": "diamond", "size": 12},
        "winner": {"color": _ROLES["winner"], "symbol": "star", "size": 15},
    }
    groups = defaultdict(list)
    for entry, x in zip(entries, xs, strict=True):
        kind = "full length" if entry.record.state == "complete" else "short of full length"
        groups["broke later" if entry.broken else facts.role(entry.record) or kind].append(
            (entry, x)
        )

    def label(entry: Entry) -> str:
        value = f"<br>at {_text(number(entry.values[leaf]), 60)}" if leaf else ""
        return f"trial {entry.record.number}: {number(entry.score)}{value}"

    return [
        {
            "mode": "markers",
            "name": name,
            "showlegend": legend,
            "x": _short(x for _, x in groups[name]),
            "y": _short(entry.score for entry, _ in groups[name]),
            "text": [label(entry) for entry, _ in groups[name]],
            "hoverinfo": "text",
            "marker": marker,
        }
        for name, marker in styles.items()
        if name in groups
    ]


def _shaded(
    facts: Facts, lines: Sequence[tuple[Entry, Points]], markers: bool = False
) -> list[Figure]:
    """One trace for each shade, not for each trial, so that thousands draw at once."""
    groups: dict[int | str, list[tuple[Entry, Points]]] = defaultdict(list)
    for entry, points in lines:
        thinned = points[: -1 : math.ceil(len(points) / _POINTS_A_CURVE) or 1] + points[-1:]
        shade = min(int(entry.place * len(SHADES)), len(SHADES) - 1)
        groups[facts.role(entry.record) or shade].append((entry, thinned))
    keys: list[int | str] = [*reversed(range(len(SHADES))), "defaults", "winner"]
    traces = []
    for key in (key for key in keys if key in groups):
        named = isinstance(key, str)
        colour = _ROLES[key] if isinstance(key, str) else SHADES[key]
        trace = _line([points for _, points in groups[key]], colour, 3 if named else 1.3)
        numbers = [e.record.number for e, points in groups[key] for _ in range(len(points) + 1)]
        trace |= {"name": str(key), "showlegend": named, "customdata": numbers}
        trace["hovertemplate"] = "trial %{customdata}, step %{x}: %{y:.4g}<extra></extra>"
        if markers and len(lines) < 300:  # a trial with one report has no line
            trace |= {"mode": "lines+markers", "marker": {"size": 4}}
        traces.append(trace)
    return traces


def _line(pieces: Sequence[Points], colour: str, width: float) -> Figure:
    points = [point for piece in pieces for point in (*piece, (None, None))]
    return {
        "mode": "lines",
        "x": _short(x for x, _ in points),
        "y": _short(y for _, y in points),
        "line": {"color": colour, "width": width},
    }


def _score_axis(facts: Facts, scores: Iterable[float | None], metric: str) -> Figure:
    """Logarithmic if scores span decades. The few that blew up are left off the chart."""
    mode = facts.study.mode
    values = sorted((s for s in scores if s is not None), key=lambda s: signed(s, mode))
    if not values:
        return _axis(metric)
    log = mode == "min" and values[0] > 0 and values[len(values) * 3 // 4] > 10 * values[0]
    scaled = [math.log10(value) for value in values] if log else values
    best, reach = scaled[0], 4 * abs(scaled[len(scaled) * 3 // 4] - scaled[0])
    axis = _axis(metric, abs(scaled[-1] - best) if log else None)
    if reach and abs(scaled[-1] - best) > reach:
        worst = [value for value in scaled if abs(value - best) <= reach][-1]
        margin = 0.06 * abs(worst - best)
        axis["range"] = [min(best, worst) - margin, max(best, worst) + margin]
    return axis


def _axis(title: str, decades: float | None = None) -> Figure:
    """It is logarithmic if it is told how many `decades` it spans."""
    axis: Figure = {"title": {"text": _text(title, 40)}}
    if decades is None:
        return axis
    dtick = "D2" if decades < 3 else math.ceil(decades / 8)  # D2 is 1, 2 and 5 in each decade
    return axis | {
        "type": "log",
        "tickformat": ".3~g",
        "dtick": dtick,
        "minorloglabels": "complete",
    }


def _figure(traces: list[Figure], x: Figure, y: Figure) -> Figure:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y}}


def _short(values: Iterable[float | None]) -> list[Any]:
    return [None if v is None or not math.isfinite(v) else float(f"{v:.6g}") for v in values]


def _text(text: str, most: int) -> str:
    return html.escape(text if len(text) <= most else f"…{text[1 - most :]}", quote=False)

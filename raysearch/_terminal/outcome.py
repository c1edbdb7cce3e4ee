"""Prints how a study came out, in one screen: the winner, its gain, and the next command."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from .._base.console import command, number, say, shown
from .._study.results.study import StudyResults, Trial
from .finalists import confirmation, finalist_rows
from .improving import still_improving
from .summary import (
    about_early_winner,
    about_test_data,
    causes_of_failure,
    constraints_line,
    front_line,
    gain_in_the_search,
    headline,
    print_study,
    side_by_side,
)

Line = tuple[str, str]
"""A text and its style."""

_WIDTH, _HEIGHT = 80, 23
_LEAST_ROWS, _MOST_OF_THE_FRONT, _LEAST_CELL = 3, 4, 7


def print_outcome(study: StudyResults) -> None:
    """Print the end of a search or a confirmation. `raysearch show` has the rest."""
    best = study.best
    if best is None or not (study.manifest.command == "tune" or study.confirmed):
        print_study(study)
        return
    above = [("", ""), *_answer(study, best)]
    below = [*_cautions(study, best), ("", ""), *_next_commands(study)]
    header, *rows = _changes(study, best)
    room = max(_LEAST_ROWS, _HEIGHT - len(above) - len(below) - 2)
    table = _aligned([header, *(rows if len(rows) <= room else rows[: room - 1])]) if rows else []
    if len(rows) > room:
        table.append((f"and {len(rows) - room + 1} more", "dim"))
    for text, style in [*above, *([("", ""), *table] if table else []), *below]:
        say(text, style)


def _answer(study: StudyResults, best: Trial) -> list[Line]:
    lines = _wrapped(headline(study), "bold")
    sureness = confirmation(study)
    if not study.confirmed and (gain := gain_in_the_search(study)):
        size, share = gain
        sureness = f"That is a gain of {number(size)}{share and f' ({share})'}. {sureness}"
    for text in [sureness, *about_test_data(study), *about_early_winner(study)]:
        lines += _wrapped(text)
    if study.constraints:
        lines += _wrapped(constraints_line(study))
    if len(study.front) > 1:
        names, front = study.declared_metrics, study.front[:_MOST_OF_THE_FRONT]
        rows = [[str(t.number), *(number(t.metrics.get(name)) for name in names)] for t in front]
        lines += [*_wrapped(front_line(study)), *_aligned([["trial", *names], *rows])]
    return lines + _aligned(finalist_rows(study))


def _changes(study: StudyResults, best: Trial) -> list[list[str]]:
    """Return a table of the winner's values that are not the defaults, with each of its stages."""
    baseline = study.baseline
    stages = [replace(best, params=stage["params"]) for stage in best.recipe] or [best]
    columns = study.compared([*([baseline] if baseline else []), *stages])
    header = [f"from {stage['step']}" for stage in best.recipe] or [f"trial {best.number}"]
    header[0] = header[0].replace("from", "from step")
    rows = [[*(["what changed", "defaults"] if baseline else ["parameter"]), *header]]
    for name, cells in side_by_side(columns):
        if not baseline or (len(set(cells)) > 1 and set(cells[1:]) != {"-"}):
            stays = [i > bool(baseline) and cell == cells[i - 1] for i, cell in enumerate(cells)]
            new = ["" if same else cell for cell, same in zip(cells, stays, strict=True)]
            rows.append([name.removesuffix(" (fixed)"), *new])
    return rows


def _cautions(study: StudyResults, best: Trial) -> list[Line]:
    lines = []
    for text in causes_of_failure(study)[:1]:
        lines.append((_clipped(text, _WIDTH), "red"))
    for warning in study.warnings_about(best):
        lines += _wrapped(f"Warning about trial {best.number}: {warning}", "yellow")
    if improving := still_improving(study):
        finding, to, advice = improving.partition(" To ")  # the advice ends in a command
        lines += _wrapped(finding, "yellow") + [(f"To {advice}", "yellow")] * bool(to)
    return lines


def _next_commands(study: StudyResults) -> list[Line]:
    """A command is never wrapped, so that it can be pasted."""
    report, path = study.path / "report.html", study.path
    commands = {
        "HTML report": shown(report) if report.exists() else None,
        "All trials": command("show", path),
        "Is it luck?": None if study.confirmed else command("confirm", path),
        "The model": command("export", path, "--to", "model"),
        "Curves": command("ui", path),
    }
    return [(f"{label:<11} {text}", "") for label, text in commands.items() if text]


def _wrapped(text: str, style: str = "") -> list[Line]:
    return [(line, style) for line in textwrap.wrap(text, _WIDTH, break_on_hyphens=False)]


def _aligned(rows: Sequence[Sequence[str]]) -> list[Line]:
    """Lay a table out within the width, by cutting its widest columns. The first row is dim."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > _WIDTH and max(widths) > _LEAST_CELL:
        widths[widths.index(max(widths))] -= 1
    texts = (
        "  ".join(_clipped(c, w).ljust(w) for c, w in zip(row, widths, strict=True)) for row in rows
    )
    return [(text.rstrip(), "" if index else "dim") for index, text in enumerate(texts)]


def _clipped(text: str, width: int) -> str:
    """Cut out the middle, since the end of a dotted name or of an error tells most."""
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"

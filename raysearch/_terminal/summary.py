"""The leaderboard, and the winner beside the defaults."""

from collections import Counter

from rich.table import Table

from .._base.console import command, console, number, plain, say, shown
from .._space.macros import UNSEEDED
from .._study.view import Study, Trial

_STYLES = {"complete": "green", "running": "cyan", "failed": "red", "diverged": "red"}


def leaderboard(study: Study, rows: int) -> Table:
    table = _table("trial", "state", "steps", study.metric, "parameters")
    room = max(20, console().width - 42 - len(study.metric))
    trials = study._ranking[:rows]
    for trial, values in zip(trials, study._compared(trials), strict=True):
        tails = Counter(map(_tail, values))
        short = {n if tails[_tail(n)] > 1 else _tail(n): v for n, v in values.items()}
        detail = plain(
            (trial.error or "").partition("\n")[0]
            or " ".join(f"{k}={number(v)}" for k, v in short.items())
        )
        detail.truncate(room, overflow="ellipsis")
        name = f"{trial.number}{' defaults' if trial is study.baseline else ''}"
        state = plain(trial._status, _STYLES.get(trial._status, "dim"))
        table.add_row(name, state, str(trial.steps), number(trial.score), detail)
    return table


def _tail(name: str) -> str:
    """Return the last word of a dotted name, with the list places that follow it."""
    head, _, last = name.rpartition(".")
    return f"{_tail(head)}.{last}" if head and last.isdecimal() else last


def print_study(study: Study, rows: int = 10) -> None:
    states = Counter(trial._status for trial in study.trials)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    better = "lower" if study.mode == "min" else "higher"
    searching = study._manifest.command == "tune"
    if searching or not study.best:
        say(f"\nTrials: {counts or 'none yet'}. Ranked by {study.metric}; {better} is better.")
        say(leaderboard(study, rows))
    causes = Counter(
        t.error.partition("\n")[0][:200] for t in study.trials if t.error and t.competes
    )
    for cause, count in causes.most_common(3):
        say(f"{count} ended with: {cause}", "red")
    if not (best := study.best):
        return
    baseline = study._complete_baseline
    say()
    if searching:
        say(headline(study, best, baseline), "bold")
        say(confirmation(study))
    columns = {f"trial {best.number}" if searching else "result": best}
    if baseline and baseline is not best:
        columns["defaults"] = baseline
    table = _table("", *columns)
    for values in (
        [t.metrics for t in columns.values()],
        study._compared([*columns.values()]),
    ):
        for name in sorted(
            {name for column in values for name in column}, key=lambda n: (n != study.metric, n)
        ):
            table.add_row(plain(name), *(plain(number(column.get(name))) for column in values))
    say(table)
    for warning in best.warnings:
        say(f"Warning about trial {best.number}: {warning}", "yellow")
    say()
    if best.checkpoint:
        say(f"Checkpoint: {shown(best.checkpoint)}")
    for picture in best.pictures:
        say(f"Picture: {shown(picture)}")
    say(f"To take the model away: {command('export', study.path, '--to', 'model')}")
    if (report := study.path / "report.html").exists():
        say(f"Report: {shown(report)}", "bold")
    say(f"Next, see the curves and pictures: {command('ui', study.path)}", "bold")


def headline(study: Study, best: Trial, baseline: Trial | None) -> str:
    score = f"{study.metric} {number(best.score)}"
    if best is baseline:
        line = f"Winner: the defaults (trial {best.number}), with {score}."
        return line if study._verdict else f"{line} No other trial beat them."
    if baseline:
        score += f" against {number(baseline.score)} for the defaults"
        return f"Winner: trial {best.number}, with {score}."
    return f"Winner: trial {best.number}, with {score}. There is no baseline to compare it with."


def confirmation(study: Study) -> str:
    if not (verdict := study._verdict):
        if study._notes.get("own_loop") == {"seeded": False}:
            return f"Not confirmed, so luck may be part of it: {UNSEEDED}, and set search.confirm."
        return "Not confirmed on fresh seeds, so luck may be part of it (see search.confirm)."
    line = (
        f"Chosen among the finalists on {len(study._notes['confirmation']['seeds'])} fresh seed(s)."
    )
    baseline = study._notes["confirmation"]["baseline"]
    if verdict.winner == baseline:
        return f"{line} None beat the defaults there: any gain in the search was within noise."
    if verdict.gain is None:
        return line if baseline is None else f"{line} A run failed, so no gain can be given."
    line += f" There its gain over the defaults was {number(verdict.gain)}"
    if verdict.margin is None:
        return f"{line}; an interval takes two seeds or more."
    beyond = "beyond" if verdict.beyond_noise else "within"
    return f"{line} +/- {number(verdict.margin)} (95%): {beyond} noise."


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(plain(header), no_wrap=True)
    return table

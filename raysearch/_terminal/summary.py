"""Prints a study: the leaderboard, the front, and the winner beside the defaults."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from .._base.console import command, console, counted, number, plain, say, shown
from .._base.errors import brief
from .._base.nested import flatten
from .._search.run import signed
from .._study.results.study import StudyResults, Trial
from .._study.results.unseen import unseen_beside_baseline
from .columns import check_names, sorted_by, value_of
from .finalists import confirmation, finalist_rows
from .improving import still_improving

Rows = list[tuple[str, list[str]]]

_STYLES = {"complete": "green", "running": "cyan", "failed": "red", "diverged": "red"}
_MOST_CAUSES = 3


def print_study(
    study: StudyResults, rows: int = 10, columns: Sequence[str] = (), sort: str | None = None
) -> None:
    """Print the summary. `columns` names metrics or parameters to add, and `sort` orders by one."""
    check_names(study, columns)
    trials, order = sorted_by(study, sort)
    searching = study.manifest.command == "tune"
    if searching or not study.best or columns:
        states = Counter(status_of(trial) for trial in study.trials)
        counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
        say(f"\nTrials: {counts or 'none yet'}. {order}")
        sorted_column = [sort.removesuffix(":max").removesuffix(":min")] if sort else []
        say(_trial_table(study, trials[:rows], [*columns, *sorted_column]))
    for line in causes_of_failure(study):
        say(line, "red")
    if study.constraints:
        say(constraints_line(study))
    if len(study.objectives) > 1 and study.front:
        say(f"\n{front_line(study)}", "bold")
        say(_trial_table(study, study.front, columns))
    if first := study.best or study.nearest:
        say()
        if searching or not study.best:
            say(headline(study), "bold")
        if study.confirmed or (searching and study.best):
            say(confirmation(study))
        if finalists := finalist_rows(study):
            table = _table(*finalists[0])
            for row in finalists[1:]:
                table.add_row(*map(plain, row))
            say(table)
            say()
        _print_result(study, first, f"trial {first.number}" if searching else "result")


def status_of(trial: Trial) -> str:
    """Return a trial's state as tables show it."""
    if not trial.competes:
        return "earlier problem"
    if trial.stopped:
        return "stopped by user"
    return f"{trial.state}, cut short" if trial.cut_short else trial.state


def causes_of_failure(study: StudyResults) -> list[str]:
    errors = [t.error for t in (*study.trials, *study.confirmations) if t.error and t.competes]
    causes = Counter(brief(error.partition("\n")[0]) for error in errors)
    return [
        f"{counted(count, 'trial')} ended with: {cause}"
        for cause, count in causes.most_common(_MOST_CAUSES)
    ]


def leaderboard(study: StudyResults, rows: int) -> Table:
    return _trial_table(study, study.ranking[:rows], ())


def ordered_metrics(study: StudyResults, trial: Trial) -> dict[str, float | None]:
    names = [name for name in study.declared_metrics if name in trial.metrics]
    return {name: trial.metrics[name] for name in [*names, *sorted(trial.metrics)]}


def side_by_side(columns: Sequence[Mapping[str, Any]]) -> Rows:
    """Return a row for each name that any column has, with a cell for each column."""
    names = dict.fromkeys(name for column in columns for name in column)
    return [(name, [number(column.get(name)) for column in columns]) for name in names]


def headline(study: StudyResults) -> str:
    best, baseline = study.best, study.complete_baseline
    if best is None:
        return study.why_no_winner or "No trial has reached full length."
    score = f"{study.metric} {number(best.score)}"
    if best is baseline:
        line = f"Winner: the defaults (trial {best.number}), with {score}."
        rivals = [trial for trial in study.trials if trial.competes and trial is not best]
        if rivals and not any(trial.state == "complete" for trial in rivals):
            return f"{line} No other trial reached full length."
        others = (
            "No other trial that meets the constraints" if study.constraints else "No other trial"
        )
        return line if study.verdict else f"{line} {others} beat them."
    line = f"Winner: trial {best.number}, with {score}"
    if baseline is None:
        return f"{line}. There is no baseline to compare it with."
    if not baseline.feasible:
        return f"{line}. The defaults, with {number(baseline.score)}, miss a constraint."
    return f"{line} against {number(baseline.score)} for the defaults."


def gain_in_the_search(study: StudyResults) -> tuple[float, str] | None:
    """Return the winner's lead over the defaults, and that as a share of their score, if any."""
    best, rival = study.best, study.complete_baseline
    if not best or not rival or best is rival or not rival.feasible:
        return None
    if best.score is None or rival.score is None:
        return None
    size = signed(rival.score, study.mode) - signed(best.score, study.mode)
    return size, f"{size / abs(rival.score):.0%}" if rival.score else ""


def about_test_data(study: StudyResults) -> list[str]:
    scores = [
        f"{name} {number(value)}" + ("" if theirs is None else f" against {number(theirs)}")
        for name, value, theirs in unseen_beside_baseline(study)
    ]
    return [f"On data that the search did not go by: {', '.join(scores)}."] if scores else []


def about_forks(study: StudyResults) -> list[str]:
    """Say that the winner is a recipe, if it is, and name the best trial that never forked."""
    if not (best := study.best) or best.parent is None:
        return []
    founder, step = study.lineage(best)[0], study.scored_step(best)
    lines = [
        f"Trial {best.number} began as trial {founder.number}, and its values changed as it "
        f"trained. `{command('train', study.path)}` replays that recipe."
    ][: bool(best.recipe)]
    if step is not None and step <= (best.forked_at or 0):
        lines.append(
            f"The score and the model of trial {best.number} date from step {step}, before its "
            "last fork, so its values are given up to that step."
        )
    unforked = [t for t in study.ranking if t.parent is None and t.competes and not t.error]
    if study.manifest.objective.use == "best":  # a score so far then compares with a final one
        unforked.sort(key=lambda trial: signed(trial.score, study.mode))
    for trial in unforked[: bool(best.recipe)]:
        name = f"trial {trial.number}{' (the defaults)' if trial is study.baseline else ''}"
        early = "" if trial.state == "complete" else f" by step {trial.steps}, where it stopped"
        score = f"{study.metric} {number(trial.score)}"
        lines.append(f"The best that never forked is {name}, with {score}{early}.")
    return lines


def about_early_winner(study: StudyResults) -> list[str]:
    if not (best := study.best) or best.state == "complete":
        return []
    return [
        f"Trial {best.number} stopped at step {best.steps} of {study.steps}. Its model of step "
        f"{study.scored_step(best)} already beats every complete trial."
    ]


def recipe_rows(trial: Trial) -> Rows:
    """Return a row for each value that changes in a trial's recipe, with a cell for each stage."""
    rows = side_by_side([flatten(stage["params"]) for stage in trial.recipe])
    return [(name, cells) for name, cells in rows if len(set(cells)) > 1]


def constraints_line(study: StudyResults) -> str:
    complete = [trial for trial in study.trials if trial.competes and trial.state == "complete"]
    meeting = sum(trial.feasible for trial in complete)
    limits = ", ".join(map(str, study.constraints))
    return f"Constraints: {limits}. Complete trials that meet them: {meeting} of {len(complete)}."


def front_line(study: StudyResults) -> str:
    objectives = ", ".join(f"{name} ({mode})" for name, mode in study.objectives.items())
    return (
        f"The Pareto front of {objectives} has {counted(len(study.front), 'trial')}. "
        f"The winner is the best in {study.metric}."
    )


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(plain(header), no_wrap=True)
    return table


def _trial_table(study: StudyResults, trials: Sequence[Trial], columns: Sequence[str]) -> Table:
    names = [*dict.fromkeys([*study.declared_metrics, *columns])]
    headers = ["trial", "state", "steps", *names]
    if study.constraints:
        headers.append("constraints")
    rows = []
    for trial in trials:
        name = f"{trial.number} defaults" if trial is study.baseline else str(trial.number)
        name += "" if trial.parent is None else f" from {trial.parent}"
        row = [plain(name), plain(status_of(trial), _STYLES.get(status_of(trial), "dim"))]
        row += [plain(trial.steps), *(plain(number(value_of(trial, name))) for name in names)]
        if study.constraints and trial.metrics:
            row.append(plain("met", "green") if trial.feasible else plain("missed", "yellow"))
        elif study.constraints:
            row.append(plain("-"))
        rows.append(row)
    used = sum(max(map(len, column)) + 2 for column in zip(headers, *rows, strict=True))
    table = _table(*headers, "parameters")
    for trial, row, values in zip(trials, rows, study.compared(trials), strict=True):
        values.pop(study.delay_of_branching, None)
        tails = Counter(map(_tail, values))
        short = {n if tails[_tail(n)] > 1 else _tail(n): v for n, v in values.items()}
        detail = plain(
            (trial.error or "").partition("\n")[0]
            or " ".join(f"{name}={number(value)}" for name, value in short.items())
        )
        detail.truncate(max(10, console().width - used), overflow="ellipsis")
        table.add_row(*row, detail)
    return table


def _tail(name: str) -> str:
    """Return the last word of a dotted name, with the list places that follow it."""
    head, _, last = name.rpartition(".")
    return f"{_tail(head)}.{last}" if head and last.isdecimal() else last


def _print_result(study: StudyResults, trial: Trial, title: str) -> None:
    """Print the winner, or the trial nearest to the constraints, beside the defaults."""
    columns = {title: trial}
    if (baseline := study.complete_baseline) and baseline is not trial:
        columns["defaults"] = baseline
    table, trials = _table("", *columns), [*columns.values()]
    for name, cells in [
        *side_by_side([ordered_metrics(study, each) for each in trials]),
        *([("Last values:", [""])] if trial.recipe else []),
        *side_by_side(study.compared(trials)),
    ]:
        table.add_row(*map(plain, [name, *cells]))
    say(table)
    if lines := [*about_test_data(study), *about_early_winner(study), *about_forks(study)]:
        say("\n".join(["", *lines]))
    if trial.recipe:
        table = _table("from step", *(str(stage["step"]) for stage in trial.recipe))
        for name, cells in recipe_rows(trial):
            table.add_row(*map(plain, [name, *cells]))
        say(table)
    if baseline and baseline is not trial and baseline.violations:
        say(f"With the defaults, {'; '.join(baseline.violations)}.", "yellow")
    for warning in study.warnings_about(trial):
        say(f"Warning about trial {trial.number}: {warning}", "yellow")
    if line := still_improving(study):
        say(line, "yellow")
    say()
    if trial.checkpoint:
        say(f"Checkpoint: {shown(trial.checkpoint)}")
    for picture in trial.pictures:
        say(f"Picture: {shown(picture)}")
    which = [] if trial is study.best else ["--trial", trial.number]
    say(f"To take the model away: {command('export', study.path, *which, '--to', 'model')}")
    if len(study.front) > 1:
        say("For another trial of the front, add --trial and its number.")
    if (report := study.path / "report.html").exists():
        say(f"HTML report: {shown(report)}", "bold")
    say(f"Next, see the curves and pictures: {command('ui', study.path)}", "bold")

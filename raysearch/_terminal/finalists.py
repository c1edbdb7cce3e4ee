"""Describes a confirmation: what it runs on, its verdict, and the table of its finalists."""

from .._base.console import counted, number
from .._search.confirmation import Confirmation
from .._study.results.study import StudyResults
from .._study.results.verdict import Finalist


def conditions(plan: Confirmation) -> str:
    """Name what the finalists run on, as in "3 fresh seeds" or "5 values of fold"."""
    if not plan.varied:
        return counted(len(plan.seeds), "fresh seed")
    values = len({repr(each) for each in plan.varied})
    text = f"{counted(values, 'value')} of {', '.join(plan.varied[0])}"
    return text if values == len(plan.seeds) else f"{text}, with {len(plan.seeds) // values} seeds"


def confirmation(study: StudyResults) -> str:
    """Say how sure the winner's gain is."""
    if not (confirmed := study.confirmed):
        is_program = isinstance(study.manifest.identity["trainable"], list)
        if is_program and study.notes.get("own_loop") == {"seeded": False}:
            return "Not confirmed, so luck may be part of it. The program is not given the seed."
        return "Not confirmed on fresh seeds, so luck may be part of it."
    plan, verdict = confirmed.plan, confirmed.verdict
    line = f"Chosen among the finalists on {conditions(plan)}."
    scores = [row.scores for row in confirmed.finalists]
    if len(plan.seeds) > 1 and all(len(set(each)) == 1 for each in scores):
        return f"{line} Each gave one score throughout, so these runs show nothing about luck."
    if verdict.winner == plan.baseline:
        if len(scores) == 1:
            return f"The defaults alone were run on {conditions(plan)}."
        if all(None in each for each in scores[1:]):
            return f"{line} All but the defaults failed there."
        return f"{line} None beat the defaults there: any gain in the search was within noise."
    if plan.baseline is None or (study.baseline and not study.baseline.feasible):
        return line
    if verdict.gain is None:
        return f"{line} A run failed, so no gain can be given."
    line += f" There its gain over the defaults was {number(verdict.gain)}"
    if verdict.margin is None:
        return f"{line}; an interval takes two runs or more, with different scores."
    beyond = "beyond" if verdict.beyond_noise else "within"
    return f"{line} +/- {number(verdict.margin)} (95%): {beyond} noise."


def finalist_name(plan: Confirmation, row: Finalist) -> str:
    name = "defaults" if row.trial == plan.baseline else f"trial {row.trial}"
    searched = plan.origins and row.trial != plan.baseline
    return f"{name} ({plan.origins[row.trial]} in the search)" if searched else name


def finalist_rows(study: StudyResults) -> list[list[str]]:
    """Return the table of a confirmation, with its headers first. Without one it is empty."""
    if not (confirmed := study.confirmed):
        return []
    rows = [["finalist", f"mean {study.metric}", "deviation", "runs"]]
    for row in confirmed.finalists:
        note = ", failed" if None in row.scores else ", dropped" if row.dropped else ""
        name = finalist_name(confirmed.plan, row)
        rows.append([name, number(row.mean), number(row.std), f"{len(row.scores)}{note}"])
    return rows

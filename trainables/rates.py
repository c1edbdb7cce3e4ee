"""Checks a schedule against a trainable's parameter groups."""

from collections.abc import Sequence

import raysearch


def check_multipliers(schedule: raysearch.Schedule, groups: Sequence[str]) -> None:
    if schedule.multipliers is not None and len(schedule.multipliers) != len(groups):
        raise raysearch.InputError(
            f"params.schedule.multipliers has {len(schedule.multipliers)} entries. Give one for "
            f"each of: {', '.join(groups)}."
        )

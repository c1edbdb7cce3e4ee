"""What to tell the user about a program that never gave the metric."""

import difflib
import re
from collections.abc import Mapping

from .choice import exact_name, sample_of, written
from .track import Track

_MOST_NAMES = 12


def advice_for(metric: str, tracks: Mapping[str, Track], kind: str) -> str:
    """Names what the program did give, the nearest names first."""
    for track in tracks.values():
        if curves := [curve for curve in track.curves() if curve.points]:
            name = re.sub(r"\[\d+\]$", "", metric).split()[-1]
            lines = (
                f"  metric: {written(exact_name(curve, curves, name))}\n"
                f"      in: {sample_of(curve)}"
                for curve in curves[:_MOST_NAMES]
            )
            return "\n".join([f"The nearest in {track.where}:", *lines])

    sentences = []
    given = {track.where: _recurring(track.collector.names) for track in tracks.values()}
    everything = list(dict.fromkeys(name for names in given.values() for name in names))
    if near := _nearest(metric, everything):
        sentences.append(f"Did you mean {' or '.join(map(repr, near))}?")
    for where, names in given.items():
        if names:
            more = " and more" if len(names) > _MOST_NAMES else ""
            sentences.append(f"In {where} it gave: {', '.join(names[:_MOST_NAMES])}{more}.")
    if kind in ("auto", "stdout"):
        sentences.append(
            f"Name one that it gives, have it print lines such as `{metric}: 0.3` or "
            f'`{{"{metric}": 0.3}}`, '
            "or give a `pattern:` that finds the number in what it prints."
        )
    else:
        sentences.append(
            f"The study reads {tracks[kind].where} alone; files count only if the program writes "
            "them in its working folder or in ${trial_dir}. Name a number that it gives there, or "
            "change `metric_from`."
        )
    return " ".join(sentences)


def _recurring(counts: Mapping[str, int]) -> list[str]:
    """Returns the names that were given more than once, if there are any: the rest are settings."""
    return [name for name, count in counts.items() if count > 1] or list(counts)


def _nearest(metric: str, names: list[str]) -> list[str]:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    wanted = letters(metric)
    return (
        [name for name in names if letters(name) == wanted]
        or [name for name in names if letters(name).endswith(wanted)]
        or [name for name in names if wanted in letters(name)]
        or difflib.get_close_matches(metric, names, n=1)
    )[:4]

"""Decides which stored trials still compete, so that a leaderboard holds one problem.

`problems.json` holds each problem that the study has had, and the trials that the last change
displaced, which `--keep-scores` brings back.
"""

import json
import logging
import shlex
import time
from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from .._base.errors import InputError
from .._base.nested import MISSING, dotted, within
from .._space.python_objects import will_last
from .._space.space import Space
from .._trainable.user_code import in_file
from .copies import read_checked, write_twice
from .downloads import find_downloads
from .fingerprints import of_source
from .folder import Manifest, StudyFolder
from .given_paths import in_values
from .identity import CONTENT
from .problem import (
    Problem,
    as_now,
    changed_values,
    describe_problem,
    describe_values,
    find_inputs,
)
from .trial import TrialRecord

log = logging.getLogger("raysearch")

_NAMED_CHANGES = 5


@dataclass
class _History:
    """The content of `problems.json`. The names of its fields are stored keys."""

    problems: dict[str, dict[str, Any]] = field(default_factory=dict)
    current: str = ""
    displaced: list[str] = field(default_factory=list)
    downloads: dict[str, list[str]] = field(default_factory=dict)
    running_since: float | None = None
    """When the last run began, if it has not been closed."""
    seconds_before: float = 0.0
    """The time that the study had spent when its last run began."""
    ran_with: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each trial whose fixed values `--keep-scores` replaced, the values that it ran with."""


class Leaderboard:
    """Call `admit` when a study is opened, and `close` when its run ends."""

    problem: str
    """The id of the problem that new trials are scored on. `admit` sets it."""

    def __init__(self, space: Space, folder: StudyFolder, before: Manifest | None) -> None:
        self._space, self._folder, self._before = space, folder, before
        self._file, self._history = folder.problems, _History()
        # Without this file, a trial is judged by its stored source and its values.
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._history = _History(**json.loads(read_checked(self._file)))
        self._inputs = find_inputs(space)
        self._stored_sources: dict[str, Problem] = {}

    def admit(
        self,
        trials: Iterable[TrialRecord],
        notes: Mapping[str, Any],
        *,
        keep_scores: bool = False,
        retry_failed: bool = False,
    ) -> tuple[list[TrialRecord], dict[str, Any]]:
        """Return the trials as they now stand, and the notes to set.

        Raises `InputError`, with nothing written, if a change would spend a budget twice unasked.
        """
        trials, history = list(trials), self._history
        self._describe(trials, notes)
        changes = {trial.name: self._changes(trial) for trial in trials}
        leaving = [trial for trial in trials if trial.competes and changes[trial.name]]
        scored = [
            trial for trial in leaving if trial.reports and (retry_failed or not trial.broken)
        ]
        lines = _summary(changes[trial.name] for trial in reversed(leaving))
        finished = notes.get("finished", all(trial.ended for trial in trials))
        returns = any(t.reports and not t.competes and not changes[t.name] for t in trials)
        if scored and not (keep_scores or returns) and (retry_failed or not finished):
            raise InputError(_refusal(lines, len(scored), finished))

        names = [trial.name for trial in leaving]
        displaced = names if scored else [*history.displaced, *names]
        kept = set(displaced) if keep_scores else set()
        if not scored:  # no score is at stake, so trials that have yet to run take the change
            kept |= {t.name for t in leaving if retry_failed or not t.ended}
        admitted = [self._judge(t, not changes[t.name], t.name in kept) for t in trials]
        out = {trial.name for trial in admitted if not trial.competes}
        history.displaced = [name for name in dict.fromkeys(displaced) if name in out]
        self._announce(trials, admitted, lines, keep_scores)

        new_notes = self._notes(trials, admitted, notes)
        if keep_scores:  # they are stored as displaced until the caller has surely saved them
            history.displaced = [*dict.fromkeys(displaced)]
        history.problems[self.problem], history.current = asdict(self._now), self.problem
        history.running_since = time.time()
        history.seconds_before = new_notes.get("seconds", notes.get("seconds", 0.0))
        self._save()
        return admitted, new_notes

    def hold(
        self, trials: Iterable[TrialRecord], notes: Mapping[str, Any], keep_scores: bool
    ) -> None:
        """In place of `admit`, keep the stored problem. Raise `InputError` if it has changed."""
        trials = list(trials)
        self._describe(trials, notes)
        lines = _summary(self._changes(trial) for trial in trials if trial.competes)
        if lines and not keep_scores:
            raise InputError(
                f"The problem has changed since the search: {lines}. New scores would not compare "
                "with the old. Undo the edit or, if it changes no score, add --keep-scores."
            )
        self.problem = self._history.current or self.problem

    def close(self) -> None:
        """Note what the program has downloaded during this run."""
        with suppress(OSError):  # the next run does the same for one that was killed
            self._find_downloads(until=time.time())
            self._save()

    def _describe(self, trials: list[TrialRecord], notes: Mapping[str, Any]) -> None:
        history = self._history
        if history.running_since:
            spent = notes.get("seconds", 0.0) - history.seconds_before
            reported = [trial.reports[-1].time for trial in trials if trial.reports]
            self._find_downloads(until=max([history.running_since + spent, *reported]))
        with_content = self._before is not None and CONTENT not in self._before.identity
        now = describe_problem(self._space, self._inputs, history.downloads, with_content)
        # A file that is out of sight today is compared with its old content when it is back.
        earlier = history.problems.get(history.current, {}).get("data", {})
        self._now = replace(now, data=earlier | now.data)
        self.problem = self._now.id

    def _find_downloads(self, until: float) -> None:
        history = self._history
        if history.running_since and self._space.own_loop:
            problem, period = (
                Problem(**history.problems[history.current]),
                (history.running_since, until),
            )
            paths = find_inputs(self._space).data
            history.downloads = find_downloads(paths, problem, history.downloads, period)
        history.running_since = None

    def _changes(self, trial: TrialRecord) -> list[str]:
        """Name all that has changed since the trial was scored."""
        if not trial.competes and not trial.problem and not trial.source:
            return ["its record is lost"]
        old, given = self._problem_of(trial), {text for _, text in in_values(trial.params)}
        unused = [name for name, option in self._inputs.options.items() if option not in given]
        values = self._changed_values(trial) if self._space.own_loop else {}
        return self._now.changes_from(old, unused) + describe_values(values, old.searched)

    def _changed_values(self, trial: TrialRecord) -> dict[str, tuple[Any, Any]]:
        """A fork has had a value only if it had it all along."""
        stages = trial.stages[-1:] if self._space.recipe else trial.stages
        return dict(ChainMap(*(changed_values(self._space, stage.params) for stage in stages)))

    def _judge(self, trial: TrialRecord, unchanged: bool, kept: bool) -> TrialRecord:
        if kept and not unchanged and self._space.own_loop:
            values, searched = self._changed_values(trial), self._problem_of(trial).searched
            # To fix a searched parameter at another value is no edit that leaves a score as it is.
            kept = not any(within(name, searched) for name in values)
            if kept and values:
                trial = trial.with_params(partial(as_now, self._space))
                ran_with = {n: None if old is MISSING else old for n, (old, _) in values.items()}
                known = self._history.ran_with
                known[trial.name] = ran_with | known.get(trial.name, {})
        competes = unchanged or kept
        problem = self.problem if competes else trial.problem or self._remember(trial)
        return replace(trial, competes=competes, problem=problem)

    def _problem_of(self, trial: TrialRecord) -> Problem:
        if stored := self._history.problems.get(trial.problem):
            return Problem(**stored)
        if trial.source not in self._stored_sources:
            self._stored_sources[trial.source] = self._from_stored_source(trial.source)
        return self._stored_sources[trial.source]

    def _remember(self, trial: TrialRecord) -> str:
        """Store the problem of a trial of format 1, which the next manifest no longer tells."""
        if not trial.source:
            return ""
        problem = self._problem_of(trial)
        self._history.problems[problem.id] = asdict(problem)
        return problem.id

    def _from_stored_source(self, version: str) -> Problem:
        """Describe what is known of a trial of format 1: its source and its command."""
        assert self._before
        copy, code = self._folder.setup / "source" / version, {}
        for name in self._inputs.code:
            if (copy / name).is_file():
                code[name] = of_source(name, (copy / name).read_bytes())
        place = in_file(self._space.settings.trainable)
        if place and not will_last(place[0]) and (copy / place[0].name).is_file():
            old, new = (_quoted_source(f.read_bytes()) for f in (copy / place[0].name, place[0]))
            code |= {f"the code of {place[1]}": old} if old != new else {}
        words = self._before.identity["trainable"]
        settings: dict[str, Any] = {} if self._space.own_loop else {"score_version": 1}
        if isinstance(words, list):
            settings["the command"] = shlex.join(words)
        searched = [dotted(tuple(path)) for path in self._before.searched]
        return Problem(settings=settings, code=code, searched=searched)

    def _notes(
        self, before: list[TrialRecord], now: list[TrialRecord], notes: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The clock runs for the trials that compete, and what others decided no longer holds."""
        if [trial.competes for trial in before] == [trial.competes for trial in now]:
            return {}
        was, will_be = (
            sum(report.seconds for trial in trials if trial.competes for report in trial.reports)
            for trials in (before, now)
        )
        seconds = notes.get("seconds", 0.0) * will_be / was if was else will_be
        changed: dict[str, Any] = {"seconds": seconds, "confirmation": {}}
        stays = any(
            old.competes and new.competes and new.reports
            for old, new in zip(before, now, strict=True)
        )
        return changed if stays else changed | {"decided": {}, "generation": None}

    def _announce(
        self, before: list[TrialRecord], now: list[TrialRecord], lines: str, keep_scores: bool
    ) -> None:
        pairs = [(old, new) for old, new in zip(before, now, strict=True) if old.reports]
        pairs = [(old, new) for old, new in pairs if old.confirms is None]
        left = sum(old.competes and not new.competes for old, new in pairs)
        back = sum(new.competes and not old.competes for old, new in pairs)
        if left:
            advice = (
                "" if keep_scores or back else " If the edit changes no score, add --keep-scores."
            )
            log.warning(
                "The problem has changed: %s. Earlier trials that still teach the search, but no "
                "longer compete or count against the budget: %d.%s",
                *(lines, left, advice),
            )
        elif lines and keep_scores:
            log.info("The earlier scores are kept, though %s.", lines)
        if back:
            log.info("Earlier trials that compete again: %d.", back)

    def _save(self) -> None:
        write_twice(self._file, json.dumps(asdict(self._history), indent=2))


def _summary(changes: Iterable[list[str]]) -> str:
    lines = list(dict.fromkeys(line for each in changes for line in each))
    if len(lines) > _NAMED_CHANGES:
        lines[_NAMED_CHANGES:] = [f"and {len(lines) - _NAMED_CHANGES} more"]
    return "; ".join(lines)


def _refusal(lines: str, count: int, finished: bool) -> str:
    why = "--retry-failed was given" if finished else "the study is unfinished"
    return (
        f"The problem has changed, and {why}: {lines}. Its scored trials ({count}) would no longer "
        "compete, and the budget would be spent again. If the edit changes no score, add "
        "--keep-scores (keep_scores=True in Python). For a fresh start, give --out a new folder."
    )


def _quoted_source(module: bytes) -> str:
    """Fingerprint the source that the file of a pickled object quotes in its comments."""
    lines = [line[2:] for line in module.splitlines() if line.startswith(b"#")]
    indent = b"if True:\n" if lines and lines[0].startswith(b" ") else b""
    return of_source("quoted.py", indent + b"\n".join(lines))

"""Tells a trial that hangs from one that is slow."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..._base.console import duration
from ..._worker.messages import Beat

# For a worker that is asleep and for one that computes: the least silence that counts as a hang,
# and its least multiple of the longest silence that any trial has come out of.
_IDLE_S, _IDLE_TIMES = 120.0, 10
_BUSY_S, _BUSY_TIMES = 1800.0, 50
# Before the first report, nothing says how long an epoch or an evaluation should take.
_FIRST_IDLE_S, _FIRST_BUSY_S = 1800.0, 86_400.0
# A longer gap between two checks means that this process stood still, and the workers perhaps too.
_LONGEST_GAP_S = 5


@dataclass
class _Silence:
    """How long a slot has been at one step, and for how long of late it has used no CPU."""

    beat: Beat
    seconds: float = 0.0
    idle_seconds: float = 0.0


class Watchdog:
    """A detector of hung trials, by their heartbeats. `max_silence` replaces the adaptive limits.

    After the last of its `steps`, a trial may be uploading its model, so it counts as computing.
    """

    def __init__(self, max_silence: float | None, steps: int) -> None:
        self._max_silence, self._steps = max_silence, steps
        self._silences: dict[str, _Silence] = {}
        self._longest, self._reported = 0.0, False
        self._looked: float | None = None

    def note_report(self) -> None:
        self._reported = True

    def look(self, beats: Mapping[str, Beat], now: float) -> dict[str, str]:
        """Take each live slot's latest beat, and return the reason for each slot that hangs."""
        passed = 0.0 if self._looked is None else min(now - self._looked, _LONGEST_GAP_S)
        before, self._silences, self._looked = self._silences, {}, now
        for slot, beat in beats.items():
            silence = before.get(slot)
            if silence and (silence.beat.trial, silence.beat.step) == (beat.trial, beat.step):
                computes = beat.work != silence.beat.work or beat.step >= self._steps
                idle = 0.0 if computes else silence.idle_seconds + passed
                self._silences[slot] = _Silence(beat, silence.seconds + passed, idle)
                continue
            if silence:
                self._longest = max(self._longest, silence.seconds)
            if beat.trial:
                self._silences[slot] = _Silence(beat)
        return {
            slot: f"it hung: no progress in {duration(silence.seconds)} after step "
            f"{silence.beat.step}. If it is only slow, set resources.max_silence above that."
            for slot, silence in self._silences.items()
            if self._is_too_long(silence)
        }

    def _is_too_long(self, silence: _Silence) -> bool:
        if self._max_silence:
            return silence.seconds > self._max_silence
        idle, busy = (_IDLE_S, _BUSY_S) if self._reported else (_FIRST_IDLE_S, _FIRST_BUSY_S)
        idle, busy = max(idle, _IDLE_TIMES * self._longest), max(busy, _BUSY_TIMES * self._longest)
        return silence.idle_seconds > idle or silence.seconds > busy

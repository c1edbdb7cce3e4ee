"""Learning-rate policies: each gives the share of the base rate at step `t`, counted from 0.

A program with an imposed schedule loads this file by its path, in whichever Python it uses. So it
imports nothing but the standard library, and runs on Python 3.7.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """A policy's parameters, with every length in steps. Each policy reads only its own."""

    end: int
    gamma: float
    power: float
    step_size: int
    milestones: tuple[int, ...]
    hold: int
    final: float
    warmup: int
    delay: int


@dataclass(frozen=True)
class Policy:
    """A learning-rate policy: its formula, and the parameters that it takes."""

    factor: Callable[[int, Shape], float]
    needs: tuple[tuple[str, ...], ...] = ()
    """Exactly one name of each group must be given."""
    optional: tuple[str, ...] = ()
    ends: bool = False
    """Whether it has to know where the schedule ends."""

    @property
    def takes(self) -> list[str]:
        return [name for group in self.needs for name in group] + list(self.optional)


def _left(t: int, start: int, end: int) -> float:
    """The share of start..end that lies ahead of `t`; it holds at 0 past the end."""
    return 1 - (min(max(t, start), end) - start) / (end - start)


def _sigmoid(t: int, s: Shape) -> float:
    x = s.gamma * (t - s.step_size)
    return 1 / (1 + math.exp(-x)) if x >= 0 else math.exp(x) / (1 + math.exp(x))


def _multistep_poly(t: int, s: Shape) -> float:
    passed = bisect_right(s.milestones, t)
    start, end = (0, *s.milestones, s.end)[passed : passed + 2]
    return s.gamma**passed * max(s.gamma, _left(t, start, end) ** s.power)


def _cosine(t: int, s: Shape) -> float:
    return s.final + (1 - s.final) * (1 - math.cos(math.pi * _left(t, 0, s.end))) / 2


POLICIES = {
    "fixed": Policy(lambda t, s: 1.0),
    "step": Policy(lambda t, s: s.gamma ** (t // s.step_size), (("gamma",), ("step_size",))),
    "exp": Policy(lambda t, s: s.gamma**t, (("gamma", "final"),)),
    "inv": Policy(lambda t, s: (1 + s.gamma * t) ** -s.power, (("gamma", "final"), ("power",))),
    "multistep": Policy(
        lambda t, s: s.gamma ** bisect_right(s.milestones, t), (("gamma",), ("milestones",))
    ),
    "poly": Policy(lambda t, s: _left(t, 0, s.end) ** s.power, (("power",),), ends=True),
    "sigmoid": Policy(_sigmoid, (("gamma", "width"), ("step_size",))),
    "multistep-poly": Policy(_multistep_poly, (("gamma",), ("power",), ("milestones",)), ends=True),
    "cosine": Policy(_cosine, optional=("final",), ends=True),
    "linear": Policy(lambda t, s: _left(t, s.hold, s.end), optional=("hold",), ends=True),
}


def factor(policy: str, t: int, shape: Shape) -> float:
    """The share of the base rate at step `t`, with the warm-up and the delay."""
    ramp = min(1.0, (t + 1) / shape.warmup) if shape.warmup else 1.0
    if t < shape.delay:
        return ramp
    if shape.delay:
        t = (t - shape.delay) * shape.end // (shape.end - shape.delay)
    return POLICIES[policy].factor(t, shape) * ramp

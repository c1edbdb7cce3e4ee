"""The `schedule` block that every trainable takes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, model_validator

from .._base.errors import suggest
from .params import FieldError, Params
from .policies import POLICIES, Shape, factor

if TYPE_CHECKING:
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

_KEY_ALIASES = {"stepsize": "step_size", "stepvalue": "milestones"}
_POLICY_ALIASES = {"constant": "fixed", "hold-linear": "linear", "hold-then-linear": "linear"}
_POLICY_KEYS = sorted({name for policy in POLICIES.values() for name in policy.takes})


class Schedule(Params):
    """A learning-rate policy. Lengths are steps or, below 1, shares of the trial.

    >>> Schedule(policy="step", base_lr=0.1, gamma=0.5, step_size=0.25).lr(50, steps=100)
    0.025
    """

    model_config = ConfigDict(allow_inf_nan=False)

    policy: str = "step"
    """fixed, step, exp, inv, multistep, poly, sigmoid, multistep-poly, cosine or linear."""
    base_lr: float = Field(gt=0)
    """The rate that the policy scales."""
    gamma: float | None = None
    """The factor of each decay; for inv and sigmoid, the slope."""
    power: float | None = Field(default=None, ge=0)
    """The exponent of inv, poly and multistep-poly."""
    step_size: float | None = Field(default=None, ge=0)
    """The length between the decays of step; the midpoint of sigmoid."""
    milestones: tuple[NonNegativeFloat, ...] | None = None
    """Where multistep and multistep-poly decay."""
    final: float | None = Field(default=None, ge=0, le=1)
    """The last rate over the first, for exp, inv and cosine."""
    width: float | None = Field(default=None, gt=0)
    """The length over which sigmoid falls from 90% to 10%."""
    hold: float | None = Field(default=None, ge=0)
    """The length for which linear keeps the base rate."""
    max_iter: float | None = Field(default=None, gt=0)
    """Where the policy ends; by default, where the trial does."""
    warmup: float = Field(default=0, ge=0)
    """The length of a linear ramp that multiplies the start of the policy."""
    delay: float | None = Field(default=None, ge=0, lt=1)
    """The share of the trial for which the rate is constant. The policy then runs in the rest."""
    multipliers: tuple[NonNegativeFloat, ...] | None = None
    """One factor for each parameter group of the optimiser; by default, 1 each."""

    def lr(self, step: int, steps: int | None = None) -> float:
        """The rate at `step`, counted from 0, in a trial of `steps`, before any multiplier."""
        return self.base_lr * factor(self.policy, step, self._shape(steps))

    def scheduler(
        self,
        optimizer: "Optimizer",
        steps: int | None = None,
        multipliers: Sequence[float] | None = None,
    ) -> "LRScheduler":
        """A torch scheduler that sets the optimiser's rates. Advance it after every step.

        A group's rate is `lr(step)` times its entry in `multipliers` and in the block's own.
        """
        from .scheduler import PolicyScheduler

        factors = [1.0] * len(optimizer.param_groups)
        for given in (self.multipliers, multipliers):
            if given is None:
                continue
            if len(given) != len(factors):
                raise ValueError(
                    f"Got {len(given)} multipliers for {len(factors)} parameter groups: "
                    "give one for each group."
                )
            factors = [a * b for a, b in zip(factors, given, strict=True)]
        return PolicyScheduler(optimizer, self, steps, factors)

    def _length(self, value: float | None, steps: int | None) -> int:
        if not value or value >= 1:
            return round(value or 0)
        if steps is None and (self.max_iter or 0) < 1:
            raise ValueError(f"The length {value} is a share of the trial: pass `steps`.")
        return max(1, round(value * (steps or self.max_iter or 0)))

    def _shape(self, steps: int | None) -> Shape:
        policy = POLICIES[self.policy]
        end = self._length(self.max_iter, steps) or steps or 0
        if not end and (policy.ends or self.final is not None or self.delay):
            raise ValueError(f"The {self.policy} policy must know its end: pass `steps`.")

        def before_end(field: str, value: float | None) -> int:
            length = self._length(value, steps)
            if not policy.ends or length < end:
                return length
            if value and value < 1 and self.max_iter is None:  # a share that rounded up to the end
                return end - 1
            raise FieldError(field, f"{value:g} must come before the schedule's end, step {end}.")

        gamma, last = self.gamma or 0.0, max(1, end - 1)
        if self.policy == "exp" and self.final:
            gamma = self.final ** (1 / last)
        elif self.policy == "inv" and self.final and self.power:
            gamma = (self.final ** (-1 / self.power) - 1) / last
        elif self.width:
            # From 90% to 10%, the odds fall by 9 twice.
            gamma = -2 * math.log(9) / self._length(self.width, steps)
        return Shape(
            end=end,
            gamma=gamma,
            power=self.power or 0.0,
            step_size=self._length(self.step_size, steps),
            milestones=tuple(sorted(before_end("milestones", m) for m in self.milestones or ())),
            hold=before_end("hold", self.hold),
            final=self.final or 0.0,
            warmup=self._length(self.warmup, steps),
            delay=min(round((self.delay or 0) * end), max(0, end - 1)),
        )

    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        proper = {_KEY_ALIASES.get(key, key): value for key, value in given.items()}
        for alias, key in _KEY_ALIASES.items():
            if alias in given and key in given:
                raise FieldError(alias, f"{alias} is another spelling of {key}: give only one.")
        if "policy" in proper:
            proper["policy"] = cls._proper("policy", proper["policy"])
        return proper

    @classmethod
    def _proper(cls, name: str, value: Any) -> Any:
        if name != "policy" or not isinstance(value, str):
            return value
        policy = value.lower().replace("_", "-")
        return _POLICY_ALIASES.get(policy, policy)

    @classmethod
    def _unused_by(cls, policy: str) -> list[str]:
        found = POLICIES.get(cls._proper("policy", policy))
        keys = [*_POLICY_KEYS, *_KEY_ALIASES]
        return [key for key in keys if found and _KEY_ALIASES.get(key, key) not in found.takes]

    def _changed_by(self, given: dict[str, Any]) -> dict[str, Any]:
        given = self._respell(given)
        if given.get("policy", self.policy) != self.policy:
            dropped = _POLICY_KEYS
        else:
            groups = POLICIES[self.policy].needs
            dropped = [name for group in groups if given.keys() & set(group) for name in group]
        return {k: v for k, v in super()._changed_by({}).items() if k not in dropped} | given

    @model_validator(mode="after")
    def _fits_policy(self) -> Self:
        name = self.policy
        if name not in POLICIES:
            raise FieldError("policy", f"there is no policy '{name}'. {suggest(name, POLICIES)}")
        policy = POLICIES[name]
        for key in _POLICY_KEYS:
            if getattr(self, key) is not None and key not in policy.takes:
                takes = ", ".join(policy.takes) or "no parameters"
                raise FieldError(
                    key,
                    f"the {name} policy does not take {key} (it takes {takes}). "
                    "Remove it, or move it to the branch of a policy that does.",
                )
        for group in policy.needs:
            count = sum(getattr(self, key) is not None for key in group)
            if count != 1:
                tail = ", not both" if count else ". Add it, or name another policy"
                raise FieldError("policy", f"the {name} policy needs {' or '.join(group)}{tail}.")
        if name == "inv" and (self.gamma or 0) < 0:
            raise FieldError("gamma", f"must not be negative for inv, but is {self.gamma:g}.")
        if name not in ("inv", "sigmoid") and self.gamma is not None and not 0 < self.gamma <= 1:
            raise FieldError("gamma", f"must be above 0 and at most 1, but is {self.gamma:g}.")
        if name in ("exp", "inv") and self.final == 0:
            raise FieldError("final", f"must be above 0: the {name} policy never reaches 0.")
        # Beyond this, the slope would overflow a float.
        if name == "inv" and self.final and -math.log(self.final) > 600 * (self.power or 0):
            raise FieldError("power", f"is too small for inv to reach final {self.final:g}.")
        if name == "step" and self.step_size == 0:
            raise FieldError("step_size", "must be above 0.")
        return self

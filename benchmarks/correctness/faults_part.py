"""One part of the kill benchmark: a branching study's folder, and all that was seen of it."""

import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from raysearch._base.files import write_whole
from raysearch._study.results.study import read_study
from raysearch._study.trial import TrialRecord

TRAININGS, REPORTS = 14, 10
REPORT_EVERY = {"function": 1, "class": 5}

_WITNESSES = {"function": "witness_function.py", "class": "witness_trainable.py"}
_SPACES = {
    "function": """
trainable: witness_function.py:witness
search: {scheduler: branching, confirm: 1, seed: %d, forkable: [lr, momentum]}
params:
  steps: ${steps}
  seed: ${seed}
  lr: {loguniform: [1e-3, 0.1], default: 0.003}
  momentum: {uniform: [0, 0.9], default: 0.5}
""",
    "class": """
trainable: witness_trainable.py:Witness
search: {scheduler: branching, confirm: 1, seed: %d}
params:
  schedule:
    base_lr: {loguniform: [1e-4, 0.1]}
    policy: {choice: {fixed: {}, poly: {power: {uniform: [0.5, 2]}}}}
  dropout: {uniform: [0, 0.5]}
""",
}
_STEP = re.compile(r"^step (\d+) by (\d+) at (\S+)\n", re.MULTILINE)


class Step(NamedTuple):
    """A step that a witness has begun."""

    time: float
    trial: str
    number: int
    pid: int


@dataclass
class Part:
    """Its fields are saved after every kill, so a part that is interrupted can be continued."""

    folder: Path
    kind: str
    seed: int
    kills: list[dict[str, Any]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    reports: dict[str, list[float]] = field(default_factory=dict)
    """The time and the loss of every report that was ever seen, by its trial and step."""
    generations: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Every generation of forks that the study was seen to plan."""
    status: int | None = None
    """The exit status of the run that ended by itself."""
    comparison: dict[str, Any] | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder, **json.loads((folder / "part.json").read_bytes()))

    @classmethod
    def open(cls, results: Path, kind: str, seed: int) -> Self:
        folder = results.resolve() / f"{kind}-{seed}"
        if (folder / "part.json").exists():
            return cls.load(folder)
        part = cls(folder, kind, seed)
        part.space.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name(_WITNESSES[kind]), part.space.parent)
        part.space.write_text(
            f"steps: {part.steps}\nreport_every: {REPORT_EVERY[kind]}\n"
            f"budget: {{trainings: {TRAININGS}}}\n"
            f"resources: {{gpus: 0, cpus: 1, max_concurrent: 2}}{_SPACES[kind] % seed}"
        )
        part.save()
        return part

    def save(self) -> None:
        stored = {name: value for name, value in vars(self).items() if name != "folder"}
        write_whole(self.folder / "part.json", json.dumps(stored).encode())

    @property
    def space(self) -> Path:
        return self.folder / "project" / "space.yml"

    @property
    def study(self) -> Path:
        return self.folder / "study"

    @property
    def steps(self) -> int:
        return REPORTS * REPORT_EVERY[self.kind]

    def records(self) -> list[TrialRecord]:
        return read_study(self.study).records if (self.study / "study.json").exists() else []

    def notes(self) -> dict[str, Any]:
        file = self.study / "notes.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def steps_begun(self) -> list[Step]:
        """List the steps that the trials have printed, in the order of time."""
        steps = []
        for output in self.study.glob("trials/*/output.txt"):
            try:
                lines = _STEP.findall(output.read_text())
            except FileNotFoundError:  # a fork that a kill left half made is being made again
                continue
            steps += [Step(float(at), output.parent.name, int(n), int(pid)) for n, pid, at in lines]
        return sorted(steps)

    def check_record(self) -> None:
        """Note a fault if a report or a plan that was ever seen has gone or changed."""
        # A function's last report counts once the function has returned. Until then it is redone.
        now = {
            f"{trial.name} at step {report.step}": [report.time, report.metrics["loss"]]
            for trial in self.records()
            for report in trial.reports
            if self.kind == "class" or report.step < self.steps or trial.ended
        }
        lost = [key for key, report in self.reports.items() if now.get(key) != report]
        self.faults += [f"the report of {key} was lost or changed" for key in lost]
        self.reports = now
        if plan := self.notes().get("generation"):
            key = f"{plan['start']} from {plan['first']}"
            if self.generations.setdefault(key, plan) != plan:
                self.faults.append(f"the forks of step {plan['start']} were planned anew")
        self.save()

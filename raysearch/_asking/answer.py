"""What a program has shown of itself in one run that asked it."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from .._space.program.parsers import Flag, Parser
from .._worker.events import Event
from .._worker.metrics.records import Record

_FLAGS = TypeAdapter(list[Flag])


@dataclass
class Answer:
    """The facts from one run. Paths are those of the user's own files, not of their copies."""

    stages: list[Event] = field(default_factory=list)
    """One description for each time that the program parsed its command line."""
    values: dict[str, Any] = field(default_factory=dict)
    """What its parsers returned."""
    composed: dict[str, Any] | None = None
    """The config that Hydra composed, by dotted names."""
    takes_overrides: bool = False
    """Whether it takes `name=value` words, as a Hydra program does."""
    splits_overrides: bool = False
    uses_left_over: bool = False
    """Whether it looked at the words that its last parser did not know."""
    calls: list[tuple[str, int]] = field(default_factory=list)
    """The file and the line of each call that led to the first update, the outermost first."""
    optimizers: list[dict[str, Any]] = field(default_factory=list)
    """The settings of its optimisers, and of each of their groups of weights."""
    optimizer_count: int = 0
    has_optimizer: bool = False
    configs: list[dict[str, Any]] = field(default_factory=list)
    """The dicts and configs that its variables held at the end of the run."""
    numbers: dict[str, float] = field(default_factory=dict)
    """Its other variables that held a number then."""
    modules: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    """The numbers that it printed or logged."""
    returned: dict[str, float] = field(default_factory=dict)
    has_trained: bool = False
    """Whether it came to its first update or its first report."""
    has_ended: bool = False
    """Whether it came to its own end, with no error."""
    has_resumed: bool = False
    """Whether it loaded an optimiser's saved state."""
    failure: str = ""
    """Why it got no further, as the rest of a sentence about it."""
    refusal: str = ""
    """Why Hydra could not compose a config."""

    def take(self, event: Event) -> None:
        match event["kind"]:
            case "asked_parser":
                self.stages.append(event)
                self.uses_left_over = False
            case "asked_parsed":
                self.values |= event["values"]
            case "asked_used":
                self.uses_left_over = True
            case "asked_hydra":
                self.takes_overrides = True
            case "asked_composed":
                self.composed = event["values"]
            case "asked_splits":
                self.splits_overrides = True
            case "asked_training" | "asked_exit" if not self.calls:
                self.optimizers = [group for each in event["optimizers"] for group in each]
                self.optimizer_count = len(event["optimizers"])
                self.configs, self.numbers = event["configs"], event["numbers"]
                if event["kind"] == "asked_training":
                    self.calls, self.has_trained = event["calls"], True
            case "optimizer":
                self.has_optimizer = True
            case "optimizer_loaded":
                self.has_resumed = True
            case "returned":
                self.returned = event["values"]
            case "raised" if event["is_of_config"]:
                self.refusal = event["error"].partition(": ")[2]

    @property
    def is_conclusive(self) -> bool:
        """Whether nothing that it takes can have stayed unseen because the run fell short."""
        has_last = bool(self.stages and self.stages[-1]["is_last"])
        return not self.failure or has_last or self.takes_overrides

    def parser(self) -> Parser:
        """Put the stages together. A flag of a later stage replaces one with the same spelling."""
        if self.takes_overrides or not self.stages:
            return Parser(hydra=self.takes_overrides)
        flags: list[Flag] = []
        for stage in self.stages:
            later = _FLAGS.validate_python(stage["flags"])
            taken = {name for flag in later for name in flag.options or [flag.dest]}
            flags = [f for f in flags if taken.isdisjoint(f.options or [f.dest])] + later
        last = self.stages[-1]
        is_over = self.has_trained or self.has_ended
        drops_others = is_over and not last["is_last"] and not self.uses_left_over
        return Parser(
            flags=tuple(flags),
            subcommands=tuple(last["subcommands"]),
            complete=last["is_closed"] and (last["is_last"] or drops_others),
            drops_others=drops_others,
            follows_values=len(self.stages) > 1 or not last["is_last"],
            joins_overrides=self.splits_overrides,
        )

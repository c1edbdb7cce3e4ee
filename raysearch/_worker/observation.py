"""What the worker has seen of one run of a function or a program, through the hook's events."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._space.settings import Settings
from .clock import Clock, Moment
from .events import Event, EventStream
from .inputs import Inputs
from .reading import Reading
from .saves.kinds import Kind
from .saves.save import ModelFiles
from .saves.saved_files import SavedFiles
from .saves.weights import Samples, ScoredWeights
from .workdir.working_folder import WorkingFolder

_INHERITED = ("RANK", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


class Weights(NamedTuple):
    """The state of the training at one count of updates."""

    samples: Samples
    rates: dict[str, float]
    """The learning rates that the optimisers last applied."""
    peak_rates: list[float]
    scheduled: int | None = None


class Observation:
    """Takes the events of the stream in their order, and passes each to whoever needs it."""

    def __init__(self, folder: WorkingFolder, settings: Settings, inputs: Inputs) -> None:
        self._folder, self.clock = folder, Clock()
        self.saves = SavedFiles(folder, self.clock, ModelFiles(settings.checkpoint))
        self.inputs, self._resumes = inputs, bool(settings.resume)
        self.read_before_training: list[str] = []
        """The files that the code read before it made an update or wrote to them."""
        self._began_ns = time.time_ns()
        self.first_samples: Samples = []
        """The weights from which the training started."""
        self.has_loaded_optimizer = False
        """Whether an optimiser got a saved state before the first update."""
        self.scheduled_updates: int | None = None
        """How far an imposed schedule has come."""
        self.faults: list[str] = []
        self._weights: dict[int, Weights] = {}
        self._latest = Weights([], {}, [])
        self._scored: dict[int, Samples] = {}
        self._validated: dict[int, list[tuple[int, Samples]]] = {}
        """By count of updates, the networks in `eval` mode, each with its place in the stream."""

    def open_stream(self, environment: Mapping[str, str] = os.environ, **more: Any) -> EventStream:
        """Make the stream for a process of this trial. `more` is for the hook too."""
        given = {
            "folder": self._folder.for_hook(),
            "watched": [self._folder.tree, str(self._folder.files)],
            "inherited": {name: environment[name] for name in _INHERITED if name in environment},
            "is_first_rank": None,
        }
        return EventStream(given | more)

    def take(self, item: int | Event, at: float | None = None) -> None:
        """Take an event, or a number of updates."""
        if isinstance(item, int):
            self.clock.move_on(at, updates=item)
            return
        self.clock.move_on(at)
        self.clock.is_observed = True
        match item["kind"]:
            case "optimizer":
                self.clock.has_optimizer = True
            case "optimizer_loaded":
                self.has_loaded_optimizer |= not self.clock.updates
            case "training" if not self.clock.updates:
                self.clock.has_optimizer = True
                self._folder.note_training_began()
            case "weights":
                self._note_weights(item)
            case "validated":
                networks = self._validated.setdefault(self.clock.updates, [])
                networks.append((self.clock.order, item["samples"]))
            case "fault":
                self.faults.append(item["error"])
            case "count_closed":
                self.clock.is_closed = True
            case kind if kind.startswith("read"):
                self.inputs.take(item)
                if kind == "read":
                    self._folder.note_read(item["path"])
                if kind == "read" and not self.clock.updates:
                    self._note_early_read(item["path"], item["at"])
        self.saves.take(item)

    def describe(self, reading: Reading) -> None:
        """Add to a report what is known of the training at its count of updates."""
        update = self.clock.updates if reading.at.update is None else reading.at.update
        while self._weights and (oldest := next(iter(self._weights))) <= update:
            self._latest = self._weights.pop(oldest)
            if oldest == update:
                reading.samples = self._scored[update] = self._latest.samples
        reading.rates, reading.peak_rates = self._latest.rates, self._latest.peak_rates
        reading.scheduled = self._latest.scheduled

    def samples_at(self, moments: Iterable[Moment]) -> dict[Moment, ScoredWeights]:
        """Return the weights at each of these moments at which they were seen, earliest first."""
        found: dict[Moment, ScoredWeights] = {}
        before = Moment()
        for at in sorted((at for at in moments if at.update), key=lambda at: at.order):
            weights = self._weights.get(update := at.update or 0)
            if trained := weights.samples if weights else self._scored.get(update):
                networks = [n for n in self._validated.get(update, ()) if n[0] <= at.order]
                networks = [n for n in networks if n[0] > before.order] or networks[-1:]
                validated = frozenset(tuple(each) for _, samples in networks for each in samples)
                found[at], before = ScoredWeights(frozenset(map(tuple, trained)), validated), at
        return found

    def _note_weights(self, event: Event) -> None:
        weights = Weights(event["samples"], event["rates"], event["peaks"], event["scheduled"])
        self._weights[self.clock.updates] = weights
        self.saves.samples = weights.samples
        self.scheduled_updates = event["scheduled"]
        if not self.clock.updates:
            self.first_samples = weights.samples
        if weights.samples and not self._resumes:  # a text that lacks the weights is no model
            self.saves.models.least = max(self.saves.models.least, Kind.BINARY)

    def _note_early_read(self, path: str, changed_ns: int) -> None:
        if changed_ns < self._began_ns and not self.saves.has_written(path):
            self.read_before_training.append(path)

"""Keeps what a program's child runs log, such as its folds, apart from the trial's own run."""

from collections import defaultdict

from ...._base.nested import flatten
from ...clock import Moment
from ...events import Event
from ..query import Query


class ChildRuns:
    """Holds back each call in which a child run of MLflow's or wandb's gives the metric.

    MLflow marks such a run itself. One of wandb's is a child if it begins while another is open, or
    if it opens a group of its own before the first run has given the metric.
    """

    def __init__(self, metric: str) -> None:
        self._query = Query.of(metric)
        self._children: set[str] = set()
        self._open: dict[str, int] = {}
        """The process of each open run of wandb's."""
        self._first: Event | None = None
        self.parent_has_metric = False
        self.held: dict[str, list[tuple[Event, Moment]]] = defaultdict(list)
        """The calls with the metric, by child run."""

    @property
    def source(self) -> str | None:
        """The logger whose child runs give the metric, if any do."""
        source = next((calls[0][0]["source"] for calls in self.held.values()), None)
        return "wandb" if source == "summary" else source

    def holds(self, event: Event, at: Moment) -> bool:
        """Take any event of the hook, and return whether it is held back."""
        match event["kind"]:
            case "child_run":
                self._children.add(event["run"])
            case "wandb_run" if event["is_open"]:
                self._begin(event)
            case "wandb_run":
                self._open.pop(event["run"], None)
            case "exit":
                self._open = {run: pid for run, pid in self._open.items() if pid != event["pid"]}
            case "logged" if self._children or not self.parent_has_metric:
                if all(self._query.words_for(name) is None for name in flatten(event["values"])):
                    return False
                if event.get("run") in self._children:
                    self.held[event["run"]].append((event, at))
                    return True
                self.parent_has_metric = True
        return False

    def of_only_child(self) -> list[tuple[Event, Moment]]:
        """Return the calls of the one child that stands in for its parent, if there is one."""
        stands_in = len(self.held) == 1 and not self.parent_has_metric
        return next(iter(self.held.values())) if stands_in else []

    def _begin(self, event: Event) -> None:
        first = self._first = self._first or event
        has_own_group = event["group"] != first["group"] and not self.parent_has_metric
        if event["run"] != first["run"] and (self._open or has_own_group):
            self._children.add(event["run"])
        self._open[event["run"]] = event["pid"]

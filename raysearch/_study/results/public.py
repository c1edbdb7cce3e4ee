"""A study as its users get it in Python."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._space.constraints import Constraint
from .study import StudyResults, Trial
from .table import trial_table

if TYPE_CHECKING:
    import optuna
    import pandas


class Study:
    """A study at the moment it was read. Get one from `raysearch.tune` or `raysearch.load`."""

    path: Path
    """The study's folder."""
    metric: str
    """The name of the metric that ranks the trials."""
    mode: str
    """`min` if a lower metric is better, and `max` if a higher one is."""
    objectives: dict[str, str]
    """The name of each objective, with `min` or `max`. The first is `metric`."""
    constraints: list[Constraint]
    """The limits that a winner must keep. Each has its `metric`, its `min` and its `max`."""
    steps: int
    """The length of a full trial. If the space gave none, it is that of the longest trial."""
    tracking_uri: str
    """The address of the MLflow store that holds the study's runs."""
    trials: list[Trial]
    """All trials of the search, in the order of their numbers."""
    confirmations: list[Trial]
    """The runs that confirmation has made. They have the same fields as trials."""
    best: Trial | None
    """The trial with the best model that meets the constraints, or the best confirmed finalist.

    Its `params` and `recipe` end at the report that gave its score.
    """
    front: list[Trial]
    """The complete, feasible trials that no other matches in all objectives. The best score comes
    first."""
    nearest: Trial | None
    """The trial that misses the constraints least, if no complete trial meets them."""
    baseline: Trial | None
    """The trial that ran the defaults."""
    device_hours: dict[str, float]
    """The hours for which its workers held a `GPU` or, without one, a `CPU core`. It is empty if
    they were not recorded."""
    commits: list[dict[str, Any]]
    """Each git `commit` that it has trained at, and whether the tree was `clean`."""

    def __init__(self, results: StudyResults) -> None:
        self._results = results
        vars(self).update({name: getattr(results, name) for name in Study.__annotations__})

    def to_dict(self) -> dict[str, Any]:
        """Return what `raysearch show --json` prints."""
        return self._results.to_dict()

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return a row for each trial, with the columns of `raysearch show --csv`."""
        import pandas

        columns, rows = trial_table(self.to_dict())
        return pandas.DataFrame(rows, columns=columns)

    def to_optuna(self) -> "optuna.Study":
        """Return the trials as an Optuna study, for its plots. Changing it changes nothing here."""
        from ..views.optuna_view import in_memory

        return in_memory(self._results.folder, self._results.manifest, self._results.records)

    def __repr__(self) -> str:
        return f"<Study {self.path}: {len(self.trials)} trials>"

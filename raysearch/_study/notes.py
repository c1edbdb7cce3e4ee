"""What is recorded about a whole study, and not about one trial."""

from typing import Any, TypedDict


class Notes(TypedDict, total=False):
    """The content of `notes.json`. A key is absent until there is something to say."""

    seconds: float
    """The time that the search has spent, over all its runs."""
    device_seconds: dict[str, float]
    """How long workers have held each kind of device."""
    finished: bool
    """Whether the last search ran to the end of its budget."""
    budget: dict[str, dict[str, Any]]
    """The budget that `raysearch add` has set (`now`), and the space's own that it `replaces`."""
    commits: list[dict[str, Any]]
    """Each git `commit` that trials have run at, and whether the tree was `clean`."""
    own_loop: dict[str, bool]
    """Present for a function or a program. It says whether the code is `seeded`."""
    decided: dict[str, Any]
    """The choices that all trials must share, such as the source of the metric."""
    confirmation: dict[str, Any]
    """The fields of the scheduler's `Confirmation`."""
    generation: dict[str, Any] | None
    """The scheduler's current generation of forks."""
    opening_steps: float
    """The steps that branching's opening may take in all, with those that forks gave back."""
    ignored_by_forks: dict[str, dict[str, int]]
    """By version of the source: each parameter that forks cannot change, and when that showed."""
    recounted_steps: int
    """The steps that were run again because an imposed schedule had a wrong count of updates."""
    same_curves: str
    """The problem for which the user has been told that all trials have the same curve."""
    same_rates: str
    """The problem for which the user has been told that all trials apply the same rates."""

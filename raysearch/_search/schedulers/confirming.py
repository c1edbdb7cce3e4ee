"""The scheduler of `raysearch confirm`."""

from collections.abc import Sequence

from ..._space.settings import Budget
from ..._space.space import Space
from ..budget import Spending
from ..confirmation import Confirmation
from ..run import Run
from ..samplers.evidence import Earlier
from .plan import plan_search
from .scheduler import Scheduler


class Confirming(Scheduler):
    """A scheduler that runs the confirmation in its notes, with no budget, and searches nothing."""

    searches = False

    def __init__(self, space: Space, earlier: Sequence[Earlier] = (), slots: int = 1) -> None:
        super().__init__(space, plan_search(space), slots)
        self.budget = Budget()

    def decide(self, seconds: float = 0.0) -> Run | None:
        return next(iter(self._left()), None)

    def _left(self) -> list[Run]:
        return self._open_runs(Confirmation(**self.notes["confirmation"]))

    def planned_steps(self, spending: Spending) -> float:
        steps = self._space.steps
        return spending.committed + sum(steps for run in self._left() if not run.waiting)

    def _track(self, run: Run) -> None:
        pass

    def _explore(self, spending: Spending, may_propose: bool) -> Run | None:
        return None

    def _judge(self, run: Run, spending: Spending) -> int:
        return self._space.steps

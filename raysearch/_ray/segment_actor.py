"""What Ray Tune runs for a segment. Its module imports no torch, so that it starts quickly."""

from typing import Any

import ray
import ray.tune


class TrialSegment(ray.tune.Trainable):
    """It holds no state: Tune discards its actors at will, and the trial lives in the slot."""

    def setup(self, config: dict[str, Any]) -> None:
        self._mailbox = ray.get_actor(config["mailbox"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        slot = self.config["slot"]
        name = f"{self.config['trial']} on {slot}"  # the task's name in the Ray dashboard
        return ray.get(self._mailbox.advance.options(name=name).remote(slot))

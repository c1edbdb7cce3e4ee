"""A history of fakes, so that a discriminator does not forget older generators."""

from typing import Any

import torch
from torch import Tensor


class Pool:
    """A buffer of earlier fakes, from which a discriminator's batches are drawn."""

    def __init__(self, capacity: int, size: int, device: torch.device) -> None:
        self.images = torch.zeros(capacity, 3, size, size, device=device)
        self.filled = torch.zeros(1, dtype=torch.int64, device=device)

    def exchange(self, fakes: Tensor) -> Tensor:
        """Keep and return each fake while the pool fills. Then swap half for a kept one."""
        if not len(self.images):
            return fakes
        returned = []
        for fake in fakes.split(1):
            # All is decided on the device, so that a CUDA graph can hold it.
            filling = self.filled < len(self.images)
            swap = (torch.rand((), device=fake.device) < 0.5) & ~filling
            drawn = torch.randint(len(self.images), (1,), device=fake.device)
            place = torch.where(filling, self.filled, drawn)
            kept = self.images[place]
            self.images[place] = torch.where(swap | filling, fake, kept)
            self.filled += filling
            returned.append(torch.where(swap, kept, fake))
        return torch.cat(returned)

    def state_dict(self) -> dict[str, Any]:
        return {"images": self.images[: int(self.filled)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled.fill_(count := len(state["images"]))
        self.images[:count] = state["images"]

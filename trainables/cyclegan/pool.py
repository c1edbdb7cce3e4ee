"""A history of fakes, so that a discriminator does not forget older generators."""

from typing import Any

import torch
from torch import Tensor


class Pool:
    def __init__(self, capacity: int, size: int, device: torch.device) -> None:
        self.images = torch.zeros(capacity, 3, size, size, device=device)
        self.filled = 0

    def exchange(self, fakes: Tensor) -> Tensor:
        """While it fills, each fake is kept and returned. Then half are swapped for a kept one."""
        if not len(self.images):
            return fakes
        returned = []
        for fake in fakes.split(1):
            if self.filled < len(self.images):
                self.images[self.filled] = fake[0]
                self.filled += 1
                returned.append(fake)
                continue
            # Chosen on the device, so that a GPU is never waited for.
            swap = torch.rand((), device=fake.device) < 0.5
            place = torch.randint(len(self.images), (1,), device=fake.device)
            kept = self.images[place]
            self.images[place] = torch.where(swap, fake, kept)
            returned.append(torch.where(swap, kept, fake))
        return torch.cat(returned)

    def state_dict(self) -> dict[str, Any]:
        return {"images": self.images[: self.filled]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.filled = len(state["images"])
        self.images[: self.filled] = state["images"]

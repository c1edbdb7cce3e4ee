"""What every generator family shares."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import raysearch

from .layers import AdaptedNorm, HeadNorm, ScaleShift, StoredNorm


class Generator(nn.Module):
    """A linear stem, a `ScaleShift`, the family's blocks and an RGB head. Images are in -1..1."""

    family: ClassVar[str]
    latent: int
    size: int
    classes: int
    eps: Tensor
    loaded: raysearch.LoadReport | None = None
    """What became of the keys of the file that it came from."""

    def __init__(
        self,
        stem_inputs: int,
        widths: Sequence[int],
        blocks: Iterable[nn.Module],
        bottom: int,
        eps: float,
    ) -> None:
        super().__init__()
        self.bottom = bottom
        self.register_buffer("eps", torch.tensor(eps, dtype=torch.float64))  # for an export
        self.stem = nn.Linear(stem_inputs, widths[0] * bottom**2)  # in C, H, W order
        self.adapt = ScaleShift(widths[0])
        self.blocks = nn.ModuleList(blocks)
        self.head_norm = HeadNorm(widths[-1], eps)
        self.head = nn.Conv2d(widths[-1], 3, 3, padding=1)

    def start(self, label: int | None, standardised: bool) -> None:
        """Set how a trial adapts: from no class or a pretrained one, and with which statistics."""
        for module in self.modules():
            if isinstance(module, ScaleShift):
                module.standardised = standardised
            elif isinstance(module, AdaptedNorm):
                module.row = label

    def folded_state(self) -> dict[str, Tensor]:
        """Weights that draw the same images with no option of `start`."""
        state = self.state_dict()
        for name, module in reversed(list(self.named_modules())):  # a norm after its own site
            if isinstance(module, ScaleShift | AdaptedNorm):
                site = name if isinstance(module, ScaleShift) else f"{name}.adapt"
                state[f"{site}.scale"], state[f"{site}.shift"] = module.values()
        return {key: value.detach() for key, value in state.items()}

    def measure(self, momentum: float) -> None:
        """Above 0, norms use each batch's statistics and move their stored ones towards them."""
        for module in self.modules():
            if isinstance(module, StoredNorm):
                module.momentum = momentum

    def regulariser(self) -> Tensor:
        raise NotImplementedError

    def groups(self) -> dict[str, dict[str, nn.Parameter]]:
        """The parameters that may train, by the name of their learning rate."""
        named = dict(self.named_parameters())
        convs = {name for name, module in self.named_modules() if isinstance(module, nn.Conv2d)}
        return {
            "scale_shift": {k: p for k, p in named.items() if "adapt" in k.split(".")},
            "stem": {k: p for k, p in named.items() if k.startswith("stem.")},
            "kernels": {k: p for k, p in named.items() if k.rpartition(".")[0] in convs},
        }

    def added(self) -> set[str]:
        """The keys that adaptation adds, which pretrained weights do not have."""
        sites = [name for name, module in self.named_modules() if isinstance(module, ScaleShift)]
        keys = {f"{site}.{name}" for site in sites for name in ("scale", "shift")}
        return keys | {"eps", "class_vector", "doubles"}

    def first_map(self, inputs: Tensor) -> Tensor:
        h = self.stem(inputs).view(len(inputs), -1, self.bottom, self.bottom)
        return self.adapt(h).contiguous(memory_format=torch.channels_last)

    def image(self, h: Tensor) -> Tensor:
        return torch.tanh(self.head(F.relu(self.head_norm(h))))

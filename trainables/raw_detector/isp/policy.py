"""The actor that chooses each image's filters, and the critic that values its states."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..spec import Policy
from .filters import FILTERS, Recipe, luminance

_SIDE, _WIDTHS, _HIDDEN = 64, (32, 64, 128, 256), 128
_FEATURES = _WIDTHS[-1] * (_SIDE // 2 ** len(_WIDTHS)) ** 2
DONE, COUNT, USED = 0, 2, 3
"""Places in a state: two flags that are set at the end, the step count, then a flag a filter."""


class Move(NamedTuple):
    """The actor's choice of one filter for each image, and its result."""

    unclipped: Tensor
    states: Tensor
    """The states after the move."""
    odds: Tensor
    actions: Tensor
    settings: list[Tensor]
    """The settings of every filter, for every image."""


class Actor(nn.Module):
    """The policy network, which chooses each image's next filter and its settings."""

    def __init__(self, names: Collection[str], options: Policy) -> None:
        super().__init__()
        self.order = [name for name in FILTERS if name in names]
        self.options, self.state_size = options, USED + len(self.order)
        self.setter = nn.Sequential(_trunk(3 + self.state_size), nn.Dropout(options.dropout))
        self.heads = nn.ModuleList(_head(FILTERS[n].size, FILTERS[n].gentle) for n in self.order)
        self.selector = nn.Sequential(
            _trunk(3 + self.state_size), nn.Dropout(options.dropout), _head(len(self.order))
        )

    def forward(self, images: Tensor) -> tuple[Tensor, list[Recipe]]:
        """Give each image its likeliest filters, and list them."""
        recipes: list[Recipe] = [[] for _ in images]
        for move in self._episode(images, in_step=False):
            for row, action in enumerate(move.actions.tolist()):
                recipes[row].append((self.order[action], move.settings[action][row].detach()))
        return move.unclipped.clamp(0, 1), recipes

    def process(self, images: Tensor) -> Tensor:
        """Return the images of `forward`, in a way that a CUDA graph can hold."""
        *_, last = self._episode(images, in_step=True)
        return last.unclipped.clamp(0, 1)

    def _episode(self, images: Tensor, in_step: bool) -> Iterator[Move]:
        states = images.new_zeros(len(images), self.state_size)
        for _ in range(self.options.length):
            move = self.move(images, states, in_step=in_step)
            images, states = move.unclipped.clamp(0, 1), move.states
            yield move

    def move(
        self, images: Tensor, states: Tensor, draws: Tensor | None = None, in_step: bool = True
    ) -> Move:
        """Apply one filter to each image: the likeliest, or the one that a uniform draw picks."""
        seen, share = _with_planes(_shrunk(images), states), self.options.exploration
        odds = (1 - share) * self.selector(seen).softmax(1) + share / len(self.order)
        actions = odds.argmax(1) if draws is None else pick(odds, draws)
        features, result = self.setter(seen), torch.zeros_like(images)
        chosen = actions[:, None] == torch.arange(len(self.order), device=images.device)
        settings = []
        for name, head, mask in zip(self.order, self.heads, chosen.T, strict=True):
            settings.append(FILTERS[name].bound(head(features)))
            rows = _rows_to_filter(mask, in_step)
            if len(rows):
                made = FILTERS[name].apply(images[rows], settings[-1][rows])
                result = result.index_add(0, rows, made * mask[rows, None, None, None])
        # An unused head has a gradient of 0, on every device and worker alike.
        result = result + 0 * torch.cat(settings, 1).sum()
        count = states[:, COUNT, None] + 1
        done = (count >= self.options.length).float()
        used = torch.maximum(states[:, USED:], chosen)
        return Move(result, torch.cat([done, done, count, used], 1), odds, actions, settings)


class Critic(nn.Module):
    """The value network, which estimates the reward still to come from a state."""

    def __init__(self, state_size: int) -> None:
        super().__init__()
        self.network = nn.Sequential(_trunk(6 + state_size), _head(1))

    def forward(self, images: Tensor, states: Tensor) -> Tensor:
        small = _shrunk(images)
        light, most, least = luminance(small), small.amax(1), small.amin(1)
        saturation = (most - least) / (torch.minimum(most + least, 2 - most - least) + 0.01)
        summary = [light.mean((1, 2, 3)), light.var((1, 2, 3)), saturation.mean((1, 2))]
        planes = torch.cat([states, torch.stack(summary, 1)], 1)
        return self.network(_with_planes(small, planes))[:, 0]


def pick(odds: Tensor, draws: Tensor) -> Tensor:
    """Sample actions by the inverse of the cumulative odds. Draws of 0 and 1 are valid too."""
    return (odds.cumsum(1)[:, :-1] <= draws[:, None]).sum(1)


def _rows_to_filter(chosen: Tensor, in_step: bool) -> Tensor:
    """Choose the images to filter. A training step on a GPU needs fixed shapes, so it takes all."""
    if chosen.is_cuda and in_step:
        return torch.arange(len(chosen), device=chosen.device)
    return chosen.nonzero()[:, 0]


def _shrunk(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, _SIDE)


def _with_planes(small: Tensor, values: Tensor) -> Tensor:
    return torch.cat([small, values[:, :, None, None].expand(-1, -1, _SIDE, _SIDE)], 1)


def _trunk(channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, width in zip((channels, *_WIDTHS), _WIDTHS, strict=False):
        conv = nn.Conv2d(before, width, 4, 2, 1, bias=False)
        layers += [conv, nn.BatchNorm2d(width), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten())


def _head(outputs: int, start: float = 0.0) -> nn.Sequential:
    last = nn.Linear(_HIDDEN, outputs)
    nn.init.constant_(last.bias, start)
    return nn.Sequential(nn.Linear(_FEATURES, _HIDDEN), nn.LeakyReLU(0.2), last)

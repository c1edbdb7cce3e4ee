"""Trains the actor and its critic on a pool of half-processed images."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

import raysearch

from ..spec import Params
from .filters import FILTERS
from .policy import DONE, USED, Actor, Critic, Move

_USABLE_MEAN, _REWARD = (0.01, 0.9), 100


class Pool:
    """A replay buffer of images, labels and states. A finished record is replaced when drawn."""

    def __init__(self, size: int, state_size: int, device: torch.device) -> None:
        self.states = torch.ones(size, state_size, device=device)  # all finished
        self.images = self.labels = torch.zeros(0, device=device)

    def draw(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Draw random places, with their images, labels and states. The arguments are new ones."""
        if not len(self.images):
            self.images = images.new_zeros(len(self.states), *images.shape[1:])
            self.labels = labels.new_zeros(len(self.states), *labels.shape[1:])
        places = torch.rand_like(self.states[:, DONE]).argsort()[: len(images)]
        going = self.states[places, DONE, None] == 0
        images = torch.where(going[..., None, None], self.images[places], images)
        self.labels[places] = torch.where(going[..., None], self.labels[places], labels)
        return places, images, self.labels[places], self.states[places] * going

    def put(self, places: Tensor, images: Tensor, states: Tensor) -> None:
        self.images[places], self.states[places] = images, states

    def state_dict(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        vars(self).update({name: value.to(self.states.device) for name, value in state.items()})


class Agent:
    """The actor-critic learner that trains the adaptive ISP."""

    def __init__(self, actor: Actor, params: Params, device: torch.device) -> None:
        self.actor, self.options, self.penalties = actor, params.policy, params.penalty
        self.critic = Critic(actor.state_size).to(device) if params.policy.critic else None
        self.pool = Pool(params.policy.pool, actor.state_size, device)
        self.costs = torch.tensor([FILTERS[name].cost for name in actor.order], device=device)

    def learn(
        self,
        images: Tensor,
        labels: Tensor,
        badness: Callable[[Tensor, Tensor], Tensor],
        progress: Tensor,
        workers: raysearch.FastStep,
    ) -> dict[str, Tensor]:
        """Advance a batch of records by one filter, and leave the gradients on both networks.

        `badness` is the detector's loss on each image.
        """
        places, *records = self.pool.draw(images, labels)
        draws = torch.rand(len(places), device=places.device)
        before, labels, states, draws = map(workers.shard, (*records, draws))
        move = self.actor.train().move(before, states, draws)
        mean = move.unclipped.detach().clamp(0, 1).mean((1, 2, 3))
        usable = (mean > _USABLE_MEAN[0]) & (mean < _USABLE_MEAN[1])  # and so not NaN
        after = move.unclipped.nan_to_num().clamp(0, 1)
        with torch.no_grad():
            was = badness(before, labels).clamp(0, 1)
        now = badness(after, labels).clamp(0, 1)
        reward = _REWARD * (was - now) - self.penalty(move, states, progress)
        worth = advantage = reward
        losses = {}
        if self.critic:
            # One pass, so that batch norm measures both states against the same batch.
            both = self.critic(torch.cat([before, after]), torch.cat([states, move.states]))
            value, later = both.chunk(2)
            worth = reward + self.options.discount * (1 - move.states[:, DONE]) * usable * later
            advantage = worth.detach() - value
            losses["critic_loss"] = advantage.square().mean()
            losses["critic_loss"].backward(inputs=[*self.critic.parameters()], retain_graph=True)
        chosen = move.odds.gather(1, move.actions[:, None])[:, 0]
        losses["policy_loss"] = (-worth - advantage.detach() * chosen.log()).mean()
        losses["policy_loss"].backward(inputs=[*self.actor.parameters()])
        moved = torch.where(usable[:, None], move.states, 1)  # the others count as finished
        self.pool.put(places, workers.gather(after), workers.gather(moved))
        return losses | {"reward": reward.mean()}

    def clip(self) -> None:
        for network in filter(None, (self.actor, self.critic)):
            nn.utils.clip_grad_norm_(network.parameters(), self.options.max_gradient)

    def penalty(self, move: Move, states: Tensor, progress: Tensor) -> Tensor:
        weights = self.penalties
        entropy = -(move.odds * move.odds.clamp_min(1e-12).log()).sum(1)
        return (
            weights.reuse * states[:, USED:].gather(1, move.actions[:, None])[:, 0]
            + weights.entropy * (1 - progress) * (math.log(len(self.costs)) - entropy)
            + weights.cost * self.costs[move.actions]
            + weights.overflow * (move.unclipped - 1).clamp_min(0).square().mean((1, 2, 3))
        )

"""Trains two generators and two discriminators on unpaired images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import raysearch

from ..backbones import random_weights
from ..data import batch_at, check_batch
from ..features import Features
from ..rates import check_multipliers, scheduler_at
from .augment import crop_and_flip, warp
from .domain import Domain, domain_size
from .inception import load_inception
from .inference import Inference
from .pool import Pool
from .pretrained import make_discriminators, make_generators, read_networks
from .score import WAYS
from .sources import find_domains
from .spec import Params


class CycleGAN(Inference):
    """The trainable that learns to translate between two unpaired sets of images."""

    @classmethod
    def check(cls, params: Params, metric: str | None) -> list[str]:
        if metric and metric.startswith(("fid", "kid")) and not params.inception:
            raise raysearch.InputError(f"The metric {metric} needs params.inception=true.")
        check_multipliers(params.schedule, ["generators", "discriminators"])
        (a, held_a), (b, held_b) = _sizes(params)
        if metric and not (held_a and held_b):
            raise raysearch.InputError(
                "params.holdout is 0 and there are no test folders, so there is nothing to score "
                "on. Give a share; 0 is for `raysearch train`."
            )
        Features(params.score_network, "deep")
        if params.inception:
            load_inception(params.inception)
        source = params.data or "colour and sepia crops of photographs (yours: params.data=FOLDER)"
        lines = [
            f"Data: {a} A and {b} B to train on, {held_a} and {held_b} held out, from {source}"
        ]
        if found := _found(params):
            networks = {**make_generators(params, found), **make_discriminators(params, found)}
            lines += [f"Weights of {k}: {net.loaded}" for k, net in networks.items() if net.loaded]
        return lines

    @classmethod
    def check_workers(cls, params: Params, workers: int) -> None:
        check_batch(params.batch, workers)

    @classmethod
    def steps_per_epoch(cls, params: Params) -> int:
        return -(-max(train for train, _ in _sizes(params)) // params.batch)

    @classmethod
    def checkpoint_bytes(cls, params: Params) -> tuple[int, int]:
        found = _found(params)
        generators, discriminators = (
            sum(p.nbytes for p in make(params, found).parameters())
            for make in (make_generators, make_discriminators)
        )
        pools = 2 * params.pool * 3 * _side(params) ** 2 * 4
        return generators, 2 * generators + 3 * discriminators + pools  # Adam keeps two copies

    @classmethod
    def sample_params(cls, folder: Path, small: bool) -> dict[str, Any]:
        if not small:
            return {"score_network": random_weights("resnet18", folder)}
        networks = {"generator": {"width": 8, "blocks": 2}, "discriminator": {"width": 8}}
        return {"size": 32, **networks, "score_network": random_weights("test_resnet", folder)}

    def setup(self, params: Params) -> None:
        sources = find_domains(params.data, params.size)
        self.domains = [Domain(source, params, self.device) for source in sources]
        self.found = _found(params)
        earlier = [self.found["seen"]] if "seen" in self.found else []
        self.seen = torch.cat([*earlier, *(domain.seen for domain in self.domains)])
        self.seen_as = [params.size, params.resize]
        self.bits = [domain.bits for domain in self.domains]
        self.score_on(params, [domain.held_out for domain in self.domains])

    def reset(self, params: Params, seed: int) -> None:
        self.params, self.seed = params, seed
        self.generators = make_generators(params, self.found).to(self.device)
        self.discriminators = make_discriminators(params, self.found).to(self.device)
        self.pools = [Pool(params.pool, _side(params), self.device) for _ in self.domains]
        self.optimizers = [
            torch.optim.Adam(
                [{"name": name, "params": nets.parameters()}], betas=(0.5, 0.999), fused=True
            )
            for name, nets in (
                ("generators", self.generators),
                ("discriminators", self.discriminators),
            )
        ]
        base, rate = params.schedule.base_lr, params.lr.discriminator
        first, second = params.schedule.multipliers or (1, 1)
        factors = (first, second * (1 if rate is None else rate / base))
        self.schedulers = [
            scheduler_at(params.schedule, optimizer, self.steps, [factor])
            for optimizer, factor in zip(self.optimizers, factors, strict=True)
        ]
        networks = [*self.generators.values(), *self.discriminators.values()]
        self.fast = raysearch.FastStep(self.update, networks, self.optimizers, batch=params.batch)

    def step(self, step: int) -> dict[str, Tensor]:
        losses = self.fast(*(self._batch(step, which) for which in range(2)))
        for scheduler in self.schedulers:
            scheduler.step()
        return losses

    def update(self, a: Tensor, b: Tensor) -> dict[str, Tensor]:
        a, b = (self.fast.shard(self._augmented(images)) for images in (a, b))
        losses, fakes = self.generator_step(a, b)
        return losses | {"discriminator_loss": self.discriminator_step((a, b), fakes)}

    def generator_step(
        self, a: Tensor, b: Tensor
    ) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor]]:
        weights = self.params.loss
        to_b, to_a = self.generators.train().values()
        judge_a, judge_b = self.discriminators.requires_grad_(False).values()
        weight_a = weights.cycle
        weight_b = weights.cycle if weights.cycle_b is None else weights.cycle_b

        own_a, own_b = ([a], [b]) if weights.identity else ([], [])
        fake_b, *same_b = _each(to_b, a, *own_b)
        fake_a, back_a, *same_a = _each(to_a, b, fake_b, *own_a)
        adversarial = self._error(judge_b(fake_b), 1) + self._error(judge_a(fake_a), 1)
        cycle_a, cycle_b = F.l1_loss(back_a, a), F.l1_loss(to_b(fake_a), b)
        terms = {"adversarial": adversarial, "cycle": cycle_a + cycle_b}
        loss = weights.adversarial * adversarial + weight_a * cycle_a + weight_b * cycle_b
        if weights.identity:
            change_a, change_b = F.l1_loss(same_a[0], a), F.l1_loss(same_b[0], b)
            terms["identity"] = change_a + change_b
            loss = loss + weights.identity * (weight_a * change_a + weight_b * change_b)
        _descend(self.optimizers[0], loss)
        return terms | {"loss": loss}, (fake_a.detach(), fake_b.detach())

    def discriminator_step(
        self, reals: tuple[Tensor, Tensor], fakes: tuple[Tensor, Tensor]
    ) -> Tensor:
        judges = self.discriminators.requires_grad_(True).values()
        errors = []
        for judge, pool, real, fake in zip(judges, self.pools, reals, fakes, strict=True):
            older = self.fast.shard(pool.exchange(self.fast.gather(fake)))  # all keep one pool
            on_real, on_fake = _each(judge, real, older)
            errors.append(self._error(on_real, 1) + self._error(on_fake, 0))
        loss = self.params.loss.discriminator * (errors[0] + errors[1])
        _descend(self.optimizers[1], loss)
        return loss

    def _batch(self, step: int, which: int) -> Tensor:
        domain, params = self.domains[which], self.params
        return domain[batch_at(step, params.batch, len(domain), self.seed, which)]

    def _augmented(self, images: Tensor) -> Tensor:
        params = self.params
        return crop_and_flip(images, _side(params)) if params.augment == "crop" else warp(images)

    def _error(self, logits: Tensor, label: int) -> Tensor:
        if self.params.adversarial == "bce":
            return F.softplus(-logits if label else logits).mean()
        return (logits - label).square().mean()

    def pictures(self) -> dict[str, Tensor]:
        examples = [
            d.held_out
            if len(d.held_out)
            else F.interpolate(d[torch.arange(min(5, len(d)))], self.params.size)
            for d in self.domains
        ]
        return {"translations": self.translation_grid(examples)}

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {way: self.generators[way].state_dict() for way in WAYS}
        shape: Any = self.generators[WAYS[0]].shape
        training = [part.state_dict() for part in self._training_parts()]
        state |= {"shape": shape.model_dump(), "seen": self.seen, "seen_as": self.seen_as}
        return state | {"bits": self.bits, "training": training}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for way in WAYS:
            self.generators[way].load_state_dict(state[way])
        for part, saved in zip(self._training_parts(), state["training"], strict=True):
            part.load_state_dict(saved)

    def _training_parts(self) -> list[Any]:
        return [self.discriminators, *self.pools, *self.optimizers, *self.schedulers]


def _sizes(params: Params) -> list[tuple[int, int]]:
    return [domain_size(source, params) for source in find_domains(params.data, params.size)]


def _side(params: Params) -> int:
    """Return the side of the images in a training batch."""
    return min(params.crop or params.size, params.size) if params.augment == "crop" else params.size


def _found(params: Params) -> dict[str, Any]:
    return read_networks(params.weights) if params.weights else {}


def _each(network: Any, *batches: Tensor) -> Sequence[Tensor]:
    """Run a network on several batches in one pass, unless batch norm would mix them."""
    if network.norm == "batch":
        return [network(batch) for batch in batches]
    return network(torch.cat(batches)).chunk(len(batches))


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

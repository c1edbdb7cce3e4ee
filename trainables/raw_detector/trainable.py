"""Trains a detector, the ISP in front of it, or both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import raysearch

from ..data import check_batch
from .checks import check, checked_data, group_names, training_data
from .detectors.yolo import DARKNET, Yolo
from .inference import Inference
from .isp.agent import Agent
from .isp.policy import Actor
from .labelled.dataset import DetectionSet
from .labelled.loader import Loader, images_per_batch
from .labelled.unprocess import Camera
from .pretrained import is_adapted, make_detector, make_isp, read_start
from .sizing import sized
from .spec import LossWeights, Network, Params


class RawDetector(Inference):
    """The trainable that trains a detector, the ISP in front of it, or both."""

    @classmethod
    def check(cls, params: Params, metric: str | None) -> list[str]:
        return check(params, metric is not None)

    @classmethod
    def check_workers(cls, params: Params, workers: int) -> None:
        images = images_per_batch(params, len(checked_data(params).splits["train"]))
        check_batch(images, workers)
        if is_adapted(read_start(params.weights)):  # they draw samples, or leave layers unused
            raise raysearch.InputError(
                f"Only the built-in detector trains on several workers, and {params.weights} is "
                "another. Leave resources.workers at 1."
            )
        if params.trains_policy and images % workers:  # dropout would put their draws out of step
            raise raysearch.InputError(
                f"A policy needs equal shards. Give a params.batch that {workers} divides."
            )

    @classmethod
    def steps_per_epoch(cls, params: Params) -> int:
        return -(-len(checked_data(params).splits["train"]) // params.batch)

    @classmethod
    def checkpoint_bytes(cls, params: Params) -> tuple[int, int]:
        found, names = read_start(params.weights), checked_data(params).names
        weights = sum(p.nbytes for p in make_isp(params, found, False).parameters())
        if params.trains_detector:
            detector, _ = make_detector(params, found, names, False)
            weights += sum(p.nbytes for p in detector.parameters())
        pool = params.policy.pool * 3 * params.side**2 * 4 if params.trains_policy else 0
        return weights, 2 * weights + pool  # Adam keeps two copies

    @classmethod
    def sample_params(cls, folder: Path, small: bool) -> dict[str, Any]:
        network = {"backbone": "timm/test_resnet" if small else DARKNET, "pretrained": False}
        loader = {"augment": True, "cache": "ram"}
        if small:
            return {"size": 64, "batch": 4, "detector": network, "loader": loader | {"workers": 0}}
        return {"detector": network, "loader": loader}

    def setup(self, params: Params) -> None:
        catalogue, self.found = training_data(params), read_start(params.weights)
        self.kind, self.names, self.ids = catalogue.kind, catalogue.names, catalogue.ids
        params = sized(params, catalogue)
        self.bits, self.size = catalogue.bits, params.side
        train, val = catalogue.splits["train"], catalogue.splits["val"]
        place = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.loader = Loader(DetectionSet(train, self.kind, params, True), params, *place)
        self.validation = None
        if place[0] == 0 and any(len(item.boxes) for item in val):  # the first worker alone scores
            self.validation = Loader(DetectionSet(val, self.kind, params, False), params)
        self.camera = Camera(self.kind, params).to(self.device)
        own = torch.tensor([item.fingerprint for item in (*train, *val)])
        self.seen = torch.cat([self.found.get("seen", own), own]).unique()
        self.frozen_as: Network | None = None

    def reset(self, params: Params, seed: int) -> None:
        params = params.model_copy(update={"size": self.size})
        self.params, self.seed = params, seed
        if params.trains_detector or params.detector != self.frozen_as:  # else trials share it
            detector, _ = make_detector(params, self.found, self.names, not params.trains_detector)
            self.detector, self.frozen_as = detector.to(self.device), params.detector
        self.isp = make_isp(params, self.found, not params.trains_isp).to(self.device)
        self.agent = None
        if isinstance(self.isp, Actor) and params.trains_isp:
            self.agent = Agent(self.isp, params, self.device)
        self.loss_weights = params.loss.model_dump()
        if not isinstance(self.detector, Yolo):  # its terms come with its own weights
            self.loss_weights = {k: self.loss_weights[k] / usual for k, usual in LossWeights()}
        self.training_parts: list[Any] = []
        if names := group_names(params):
            self._make_optimizer(names)
        if self.agent:
            self.training_parts += filter(None, (self.agent.critic, self.agent.pool))

    def _make_optimizer(self, names: list[str]) -> None:
        """Make one optimiser for the paper's two: Adam treats its groups apart."""
        params, base = self.params, self.params.schedule.base_lr
        isp_rate = base if params.lr.isp is None else params.lr.isp
        named = dict(self.detector.named_parameters())
        head = [weight for key, weight in named.items() if "backbone" not in key]
        backbone = [weight for key, weight in named.items() if "backbone" in key]
        critic = self.agent.critic if self.agent else None
        parts: dict[str, tuple[Any, float | None, float]] = {
            "head": (head, base, params.weight_decay),
            "backbone": (backbone, params.lr.backbone, params.weight_decay),
            "isp": (self.isp.parameters(), isp_rate, 0),
            "critic": (critic.parameters() if critic else (), params.lr.critic, 0),
        }
        groups, factors = [], []
        for name in names:
            weights, rate, decay = parts[name]
            groups.append({"name": name, "params": [*weights], "weight_decay": decay})
            factors.append(
                ((isp_rate if name == "critic" else base) if rate is None else rate) / base
            )
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps, factors)
        self.training_parts += [self.optimizer, self.scheduler]
        self.fast = raysearch.FastStep(
            self.update,
            [self.detector] if isinstance(self.detector, Yolo) else [],
            [self.optimizer],
            batch=self.loader.planner.images_per_batch,
            bfloat16_on_cpu=True,
        )

    def step(self, step: int) -> dict[str, Tensor]:
        if not self.training_parts:
            return {}
        batch = self.loader.training_batch(step, self.seed)
        losses = self.fast(batch.pixels, batch.labels, torch.tensor(step / self.steps))
        self.scheduler.step()
        return losses

    def update(self, pixels: Tensor, labels: Tensor, progress: Tensor) -> dict[str, Tensor]:
        # Each worker loads its shard. Noise and the pool are of the whole batch, on all of them.
        raw, labels = self.camera(self.fast.gather(pixels)), self.fast.gather(labels)
        self.optimizer.zero_grad()
        losses: dict[str, Tensor] = {}
        if self.params.trains_detector or not self.agent:
            losses |= self._supervise(self.fast.shard(raw), self.fast.shard(labels))
        if self.agent:
            self.detector.eval()
            learnt = self.agent.learn(raw, labels, self._badness, progress, self.fast)
            # Such a step is skipped. It does not end the trial, as a detector's NaN does.
            losses |= {name: value.nan_to_num(0, 0, 0) for name, value in learnt.items()}
            self.agent.clip()
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None])
        skipped = (~norm.isfinite()).float()
        vars(self.optimizer)["found_inf"] = skipped  # as GradScaler tells a fused optimiser
        self.optimizer.step()
        return losses | {"skipped": skipped}

    def _supervise(self, raw: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Backpropagate the detector's loss, to a learned pipeline too. A policy has rewards."""
        with torch.set_grad_enabled(not isinstance(self.isp, Actor)):
            processed = self.isp.eval().process(raw)
        self.detector.train(self.params.trains_detector)
        terms = self.detector.losses(processed, labels)
        loss = self._weighted(terms).mean()
        loss.backward()
        return {name: term.mean() for name, term in terms.items()} | {"loss": loss}

    def _badness(self, images: Tensor, labels: Tensor) -> Tensor:
        """Rate each image from 0 to 1. The paper clips YOLO's loss; others' are often above 1."""
        loss = self._weighted(self.detector.losses(images, labels))
        return loss if isinstance(self.detector, Yolo) else loss / (1 + loss)

    def _weighted(self, terms: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([self.loss_weights[name] * term for name, term in terms.items()]).sum(0)

    def evaluate(self) -> dict[str, float]:
        return self.score(self.validation) if self.validation else {}

    def state_dict(self) -> dict[str, Any]:
        isp = {"mode": self.params.isp, "filters": self.isp.order, "state": self.isp.state_dict()}
        state = {"names": self.names, "ids": self.ids, "kind": self.kind, "seen": self.seen}
        state |= {"bits": self.bits, "size": self.size}
        if self.params.trains_detector:  # a frozen one joins in the export
            state |= self._detector_state(self.detector)
        return state | {"isp": isp, "training": [part.state_dict() for part in self.training_parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.params.trains_detector:
            self.detector.load_state_dict(state["detector"])
        self.isp.load_state_dict(state["isp"]["state"])
        for part, saved in zip(self.training_parts, state["training"], strict=True):
            part.load_state_dict(saved)

    @classmethod
    def export(cls, params: Params, state: dict[str, Any]) -> dict[str, Any]:
        if "detector" in state:
            return state
        detector, _ = make_detector(params, read_start(params.weights), state["names"], True)
        return state | cls._detector_state(detector)

    @staticmethod
    def _detector_state(detector: Any) -> dict[str, Any]:
        design = detector.design._asdict() if isinstance(detector, Yolo) else detector.design
        return {"detector": detector.state_dict(), "design": design}

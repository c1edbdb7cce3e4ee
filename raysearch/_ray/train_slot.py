"""Runs a slot as one long-lived Ray Train `TorchTrainer`.

Train's controller and its helpers import this module, so it must not import torch.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig

from .cluster import node_selector

if TYPE_CHECKING:
    from .orders import SlotOrder

# The other workers wait while the first evaluates. A failure ends them all by other means.
_COLLECTIVE_S = 86_400


class _SharedDevices(Backend):
    """A backend of Train's that sets up no process group."""

    share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs


@dataclass
class NoRendezvous(BackendConfig):
    """A stand-in for `TorchConfig`, whose rendezvous listens on every interface.

    One worker needs no rendezvous, and the workers of a Ray that we started meet in a file.
    """

    backend: str | None = None

    @property
    def backend_cls(self) -> type:
        return _SharedDevices


def fit(order: "SlotOrder") -> None:
    """Block for as long as the slot lives, and raise if a worker dies."""
    from ray.train.torch import TorchConfig, TorchTrainer

    plan, resources = order.plan, order.plan.resources
    selector = node_selector(excluded=order.excluded)
    if order.beside:
        resources, selector = {"CPU": 0, "memory": 1}, node_selector(order.beside.node)
    meets_on_the_network = plan.workers > 1 and not order.on_loopback
    TorchTrainer(
        serve,
        train_loop_config={"order": [ray.put(order)]},  # which the controller then leaves unopened
        torch_config=TorchConfig(timeout_s=_COLLECTIVE_S)
        if meets_on_the_network
        else NoRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.workers,
            use_gpu="GPU" in resources,
            resources_per_worker=resources,
            label_selector=selector or None,
        ),
        run_config=ray.train.RunConfig(
            name=order.slot,
            storage_path=str(order.scratch / "train"),
            worker_runtime_env={"env_vars": order.device_variables},
        ),
    ).fit()


def serve(config: dict[str, Any]) -> None:
    """The training function of every worker."""
    from .worker import Worker, take_device

    order: SlotOrder = ray.get(config["order"][0])
    # Train frees a killed trainer's resources only on a cluster that has a dashboard.
    order.register(ray.util.get_current_placement_group())
    device = take_device(order, ray.train.get_context().get_world_rank())
    if device.workers > 1 and order.on_loopback:
        import torch.distributed

        torch.distributed.init_process_group(
            "gloo" if device.name == "cpu" else "nccl",
            (order.scratch / f"{order.slot}.rendezvous").as_uri(),
            timedelta(seconds=_COLLECTIVE_S),
            device.workers,
            device.rank,
        )
    Worker(order, device).serve()

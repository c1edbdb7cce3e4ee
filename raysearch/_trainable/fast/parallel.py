"""Makes several workers, each with its shard of a batch, act as one worker with all of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def from_first(value: Any) -> Any:
    """The first worker's value, on all of them."""
    box = [value]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def gathered(shard: Tensor, total: int) -> Tensor:
    whole = shard.new_zeros(total, *shard.shape[1:])
    whole[rank() :: count()] = shard.detach()
    dist.all_reduce(whole)
    return whole


def average(tensors: Sequence[Tensor], share: float) -> None:
    """In place, each worker counting by its share of the batch."""
    by_type = defaultdict(list)
    for tensor in tensors:
        by_type[tensor.dtype].append(tensor)
    for group in by_type.values():
        flat = torch.cat([tensor.flatten() for tensor in group]) * share
        dist.all_reduce(flat)
        for tensor, part in zip(group, flat.split([t.numel() for t in group]), strict=True):
            tensor.copy_(part.view(tensor.shape))


@contextmanager
def as_one(weights: Iterable[Tensor], share: float) -> Iterator[None]:
    """Within the block, gradients are those of the whole batch, and batch norm sees all of it."""
    gradients = _MeanGradients(weights, share)
    with register_optimizer_step_pre_hook(gradients.before_step), gradients, _WholeBatchNorm(share):
        yield
    gradients.average_new()


class _MeanGradients(TorchFunctionMode):
    """A mode that averages the weights' new gradients as soon as any code asks for one.

    So clipping, a test for NaN and the optimiser all see the mean. To average at the end of each
    backward pass would hang where a larger shard has one micro-batch more than another.
    """

    def __init__(self, weights: Iterable[Tensor], share: float) -> None:
        super().__init__()
        self._weights, self._share = dict.fromkeys(weights), share
        self._local: set[Tensor] = set()
        """The weights whose gradients hold something of this worker's shard alone."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        gradient: Any = Tensor.grad
        if func in (Tensor.backward, torch.autograd.backward):
            with ExitStack() as hooks:
                for weight in filter(lambda weight: weight.requires_grad, self._weights):
                    hooks.enter_context(
                        weight.register_hook(lambda _, w=weight: self._local.add(w))
                    )
                return func(*args, **(kwargs or {}))
        if func == gradient.__get__ and args[0] in self._local:
            self.average_new()
        elif func == gradient.__set__ and args[0] in self._weights and args[1] is not None:
            self._local.add(args[0])
        return func(*args, **(kwargs or {}))

    def before_step(self, optimizer: Optimizer, *_: Any) -> None:
        """The weights of an optimiser that `FastStep` was not given become known only here."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self._local.update(weight for weight in weights if weight not in self._weights)
        self._weights |= dict.fromkeys(weights)
        self.average_new()

    @torch.no_grad()
    def average_new(self) -> None:
        local, self._local = self._local, set()
        gradients = [weight.grad for weight in self._weights if weight in local]
        average([gradient for gradient in gradients if gradient is not None], self._share)


class _WholeBatchNorm(TorchFunctionMode):
    """A mode for batch norm over all workers. Unlike SyncBatchNorm, it also runs on a CPU."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and (kwargs or {}).get("training"):
            return self._normalise(*args, **kwargs)
        return func(*args, **(kwargs or {}))

    def _normalise(
        self,
        images: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        x, axes = images.float(), [0, *range(2, images.ndim)]
        mean = _Mean.apply(x.mean(axes, keepdim=True), self._share)
        variance = _Mean.apply((x - mean).square().mean(axes, keepdim=True), self._share)
        if running_mean is not None and running_var is not None:
            values = x.numel() / x.shape[1] / self._share
            running_mean.lerp_(mean.detach().flatten(), momentum)
            running_var.lerp_(variance.detach().flatten() * values / max(values - 1, 1), momentum)
        x = (x - mean) * (variance + eps).rsqrt()
        x = x if weight is None else x * weight.view(mean.shape)
        return (x if bias is None else x + bias.view(mean.shape)).to(images.dtype)


class _Mean(torch.autograd.Function):
    """A differentiable mean over the workers. Its gradient is averaged in the same way."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, share: float) -> Tensor:
        ctx.share = share
        average([value := value.clone()], share)
        return value

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _Mean.apply(gradients[0], ctx.share), None

"""A `cuda:0` that is really the CPU, and that refuses what CUDA would refuse.

It remembers which storages are on the GPU. It runs no CUDA kernel and captures no graph, and it
does not see inside a backward pass.
"""

from contextlib import contextmanager
from functools import partial
from weakref import WeakSet

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")

# CUDA lets these take tensors of both devices.
_ACROSS = {Tensor.copy_, Tensor.expand_as, Tensor.view_as, Tensor.data.__set__}
_ACROSS |= {torch._has_compatible_shallow_copy_type}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
# Elsewhere a CPU's tensor with no dimensions counts as a number.
_NO_NUMBERS = {torch.stack, Tensor.grad.__set__}
_ANSWERS = {Tensor.device.__get__: CUDA, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}


class WrongDevice(RuntimeError):
    pass


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._storages = WeakSet()
        self.operations = 0
        """How many have run on the GPU."""
        self.refused = []
        """Kept, since a fallback may catch the error."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _ANSWERS and self._holds(args[0]):
            return _ANSWERS[func]
        given = list(_tensors([args, kwargs]))
        target, call = self._destination(func, args, kwargs)
        if target is None:
            self._check(func, args, given)
        on_gpu = target.type == "cuda" if target else any(map(self._holds, given))
        if on_gpu and kwargs.get("generator"):
            self._refuse(func, "draws for the GPU from a generator of the CPU")
        self.operations += on_gpu
        result = call()
        if not (on_gpu or target):
            return result
        old = {tensor.untyped_storage() for tensor in given}
        if target and torch.is_tensor(result) and self._holds(result) != on_gpu:
            result = result.clone()  # it may share the memory of a tensor or of an array
        for tensor in _tensors(result) if on_gpu else ():
            if tensor.untyped_storage() not in old:
                self._storages.add(tensor.untyped_storage())
        return result

    def _holds(self, tensor):
        return tensor.untyped_storage() in self._storages

    def _destination(self, func, args, kwargs):
        """Return the device that a call asks for, if any, and the same call for the CPU."""
        if func in (Tensor.cpu, Tensor.cuda):
            return CUDA if func is Tensor.cuda else CPU, lambda: args[0]
        if func in (Tensor.to, Tensor.type_as) and args[1:] and torch.is_tensor(args[1]):
            return CUDA if self._holds(args[1]) else CPU, partial(func, *args, **kwargs)
        if func is Tensor.to and args[1:] and isinstance(args[1], str | torch.device):
            return torch.device(args[1]), partial(func, args[0], CPU, *args[2:], **kwargs)
        if kwargs.get("device") and torch.device(kwargs["device"]).type != "meta":
            return torch.device(kwargs["device"]), partial(func, *args, **kwargs | {"device": CPU})
        return None, partial(func, *args, **kwargs)

    def _check(self, func, args, given):
        if func in _ACROSS or not any(map(self._holds, given)):
            return
        if func in (Tensor.numpy, Tensor.__array__):
            self._refuse(func, "makes an array of a tensor on the GPU")
        if func in _INDEXING:  # an index may be on the CPU, and a slice may be set from either
            indices = [index for index in _tensors(args[1]) if index.ndim]
            if not indices:
                return
            given = [args[0], *filter(self._holds, indices), *_tensors(args[2:])]
        places = {self._holds(tensor) for tensor in given if tensor.ndim or func in _NO_NUMBERS}
        if False in places and any(map(self._holds, given)):
            self._refuse(func, "has tensors on both the GPU and the CPU")

    def _refuse(self, func, fault):
        self.refused.append(f"{func.__name__} {fault}")
        raise WrongDevice(self.refused[-1])


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


@contextmanager
def pretend_gpu():
    """Within the block, `cuda:0` is an Ampere GPU. The block fails if anything was refused."""
    torch.optim.SGD(
        [torch.zeros(1, requires_grad=True)]
    )  # it imports code that lists torch's names
    answers = {
        "set_device": None,
        "empty_cache": None,
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "set_rng_state": None,
        "get_device_capability": (8, 0),
        "get_device_properties": type("Card", (), {"total_memory": 2**34}),
        "max_memory_reserved": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        patch.setattr(torch, "autocast", _on_the_cpu(torch.autocast))
        patch.setattr(torch.backends.cudnn, "benchmark", False)
        patch.setattr("raysearch._trainable.fast.capture.graphs_for", lambda device: None)
        patch.setattr("gc.collect", lambda: 0)  # it takes long, and there is no memory to give back
        with PretendGpu() as gpu:
            yield gpu
    assert not gpu.refused, gpu.refused[0]


def _on_the_cpu(autocast):
    return lambda device_type, *args, **kwargs: autocast("cpu", *args, **kwargs)

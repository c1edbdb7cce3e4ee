"""Stands in for CUDA graphs on a CPU: a step's tensor operations are recorded, and repeated in place.

As with a real graph, no Python runs in a replay, and reading a tensor's value cannot be recorded.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
WAITS = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.lift_fresh, aten.equal)
PICKS = (aten.index, aten.index_put, aten.index_put_)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.waits = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        by_mask = func.overloadpacket in PICKS and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if by_mask or func.overloadpacket in WAITS:
            self.waits.append(str(func))
        if func.namespace == "aten" and not func.is_view:
            # Aliases, since autograd may later hand a tensor's memory to another or reshape it.
            self.calls.append((func, *aliases((args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            for old, new in zip(
                tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True
            ):
                if torch.is_tensor(old) and new is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def aliases(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.data, tree)


class TapeGraphs:
    recorded = 0

    def aside(self):
        return nullcontext()

    @contextmanager
    def watching(self):
        with Tape() as tape:
            yield tape.waits

    def record(self, run):
        with Tape() as tape:
            result = run()
        self.recorded += 1
        return result, tape.replay


def use_tapes(monkeypatch):
    graphs = TapeGraphs()
    monkeypatch.setattr("raysearch._trainable.capture.graphs_for", lambda device: graphs)
    return graphs

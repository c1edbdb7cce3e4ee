"""Every built-in trainable at its smallest, with all the parts of its step in use.

As a script, it is one of several workers: small_trainables.py FOLDER RANK.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from detection_data import write_yolo
from raysearch import FastStep
from raysearch._trainable.fast import step_options
from raysearch._trainable.user_code import find_trainable
from raysearch._worker.classes import snapshot

NAMES = ("adagan", "cyclegan", "clip_classifier", "raw_detector", "raw_detector policy")
CLIPPINGS = ("within", "after", "assigned")


def write_data(folder):
    write_yolo(folder / "boxes")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), folder / "test_resnet.pth")
    for index in range(12):
        (home := folder / "clips" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        np.save(
            home / f"{index}.npy",
            np.random.default_rng(index).integers(0, 256, (4, 32, 32, 3), "u1"),
        )
    return folder


def params_of(name, folder):
    network = str(folder / "test_resnet.pth")
    detector = {"data": str(folder / "boxes"), "size": 64, "batch": 3}
    detector |= {
        "detector": {"backbone": network, "width": 16},
        "loader": {"workers": 0, "augment": True},
    }
    cyclegan = {"size": 32, "pool": 4, "score_images": 5, "score_network": network}
    cyclegan |= {"generator": {"width": 4, "blocks": 1}, "discriminator": {"width": 4}}
    cyclegan |= {"data": [str(folder / "boxes" / "images")] * 2}
    return {
        "adagan": {"weights": "random", "size": 16, "width": 4, "max_images": 11, "batch": 5}
        | {"loss": {"patch": 0.1, "smoothness": 10}, "micro_batch": 2}
        | {"perceptual_network": network, "score_network": network},
        "cyclegan": cyclegan | {"batch": 3, "norm": "batch"},
        "cyclegan instance": cyclegan | {"batch": 1, "norm": "instance"},
        "clip_classifier": {"data": str(folder / "clips"), "network": network, "size": 32}
        | {"frames": 4, "stride": 1, "batch": 3},
        "raw_detector": detector | {"filters": ["exposure", "gamma", "colour_matrix", "tone"]},
        "raw_detector policy": detector
        | {"isp": "policy", "batch": 4, "filters": ["exposure", "sharpen", "white_balance"]}
        | {"policy": {"pool": 6, "length": 2, "dropout": 0}},
    }[name]


def set_up(name, folder, device="cpu"):
    """A trainable, and the function that begins its trial."""
    kind = find_trainable(name.split()[0])
    params = kind.Params(**params_of(name, folder))
    model = snapshot.set_up(kind, params, torch.device(device), steps=10)
    return model, partial(snapshot.restart, model, params, 0)


def started(name, folder, device="cpu"):
    model, restart = set_up(name, folder, device)
    restart()
    return model


def first_update(name, folder):
    """The losses, and the gradients with which each optimiser made its step."""
    with step_options.applied(step_options.StepOptions(fast=False)):
        model, gradients = started(name, folder), []

    def keep(optimizer, *_):
        for group in optimizer.param_groups:
            found = [p.grad.flatten() for p in group["params"] if p.grad is not None]
            gradients.extend([torch.cat(found)] if found else [])

    with register_optimizer_step_post_hook(keep):
        losses = model.step(0)
    later = [model.step(step) for step in (1, 2)]
    weights = [
        p.detach().sum()
        for o in model.fast._optimizers
        for g in o.param_groups
        for p in g["params"]
    ]
    return {"losses": losses, "gradients": gradients, "later": later, "weights": weights}


def clipped(where):
    """A weight after two steps whose gradients are clipped, in or after the update.

    The shards' gradients differ in sign, and one worker has a micro-batch more than the other.
    """
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    optimizer = torch.optim.SGD(line.parameters(), 1.0)

    def descend():
        torch.nn.utils.clip_grad_norm_(line.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def update(x):
        if where == "assigned":
            (line.weight.grad,) = torch.autograd.grad(line(x).mean(), line.weight)
        for sample in () if where == "assigned" else x:
            (line(sample).sum() / len(x)).backward()
        if where != "after":
            descend()

    fast = FastStep(update, [line], [optimizer], batch=3)
    for batch in ([10.0, -2.0, 1.0], [4.0, -3.0, 0.5]):
        fast(fast.shard(torch.tensor(batch)[:, None]))
        if where == "after":
            descend()
    return line.weight.item()


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", (folder / "meet").as_uri(), world_size=2, rank=rank
    )
    found = {name: first_update(name, folder) for name in NAMES}
    torch.save(found | {where: clipped(where) for where in CLIPPINGS}, folder / f"rank{rank}.pt")

"""A Ray Train loop, as it would be given to a TorchTrainer. It knows nothing of raysearch."""

import tempfile
from pathlib import Path

import ray.train
import ray.train.torch
import torch
from sklearn.datasets import load_digits
from torch import nn


def train_loop(config):
    device = ray.train.torch.get_device()
    x, y = (torch.tensor(array, device=device) for array in load_digits(return_X_y=True))
    x = x.float() / 16
    model = ray.train.torch.prepare_model(nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])

    first = 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            saved = torch.load(Path(folder, "state.pt"))
        model.load_state_dict(saved["model"])
        first = saved["epoch"] + 1

    for epoch in range(first, config["epochs"]):
        for batch in torch.randperm(1400).split(config["batch"]):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        accuracy = (model(x[1400:]).argmax(1) == y[1400:]).float().mean().item()
        with tempfile.TemporaryDirectory() as folder:
            torch.save({"model": model.state_dict(), "epoch": epoch}, Path(folder, "state.pt"))
            ray.train.report({"accuracy": accuracy}, ray.train.Checkpoint.from_directory(folder))

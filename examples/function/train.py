"""A training function. Its two calls to raysearch let a study pause it, and stop it early."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import raysearch


def train(config):
    torch.manual_seed(config["seed"])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y = (torch.tensor(array, device=device) for array in load_digits(return_X_y=True))
    x = x.float() / 16
    model = nn.Sequential(nn.Linear(64, config["width"]), nn.ReLU(), nn.Linear(config["width"], 10))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=config["lr"], momentum=0.9)

    first = 0
    if saved := raysearch.get_checkpoint():  # None, unless this trial was paused
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["epoch"] + 1

    for epoch in range(first, config["epochs"]):
        for batch in torch.randperm(1400).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        loss = nn.functional.cross_entropy(model(x[1400:]), y[1400:])
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        raysearch.report({"loss": loss}, checkpoint=state)

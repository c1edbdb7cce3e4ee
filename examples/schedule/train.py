"""An ordinary epoch loop. The three numbered lines add the search for a learning-rate policy."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

import raysearch

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--schedule", type=raysearch.Schedule.model_validate_json)  # 1
args = parser.parse_args()

torch.manual_seed(0)
x, y = map(torch.tensor, load_digits(return_X_y=True))
x = x.float() / 16
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
scheduler = args.schedule.scheduler(optimizer, args.epochs)  # 2

for _ in range(args.epochs):
    for batch in torch.randperm(1400).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    loss = nn.functional.cross_entropy(model(x[1400:]), y[1400:])
    print(f"lr: {optimizer.param_groups[0]['lr']:.6g}  loss: {loss:.4f}")
    scheduler.step()  # 3

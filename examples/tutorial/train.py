"""Learns to read noisy handwritten digits from only 100 labels. It knows nothing of raysearch."""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn


def load_data():
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels).float() / 16, torch.tensor(labels)


def add_noise(images, generator=None):
    return images + 0.4 * torch.randn(images.shape, generator=generator)


def make_model():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--consistency-weight", type=float, default=0.1)
    parser.add_argument("--entropy-weight", type=float, default=0.1)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    x, y = load_data()
    val_x, val_y = add_noise(x[1200:], torch.Generator().manual_seed(0)), y[1200:]
    torch.manual_seed(args.seed)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

    for epoch in range(1, args.epochs + 1):
        for unlabelled in x[torch.randperm(1200)].split(64):
            clean = model(unlabelled).softmax(1)
            noisy = model(add_noise(unlabelled)).softmax(1)
            consistency = (noisy - clean.detach()).square().sum(1).mean()
            entropy = -(clean * clean.clamp(min=1e-8).log()).sum(1).mean()
            loss = nn.functional.cross_entropy(model(x[:100]), y[:100])
            loss = loss + args.consistency_weight * consistency + args.entropy_weight * entropy
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        accuracy = (model(val_x).argmax(1) == val_y).float().mean()
        print(f"epoch {epoch}  loss: {loss:.4f}  val_accuracy: {accuracy:.4f}")
        torch.save(model.state_dict(), "model.pt")


if __name__ == "__main__":
    main()

"""An ordinary training script for three of the tasks in live_tasks.py. It knows no raysearch.

It uses NumPy alone, since a search starts it some fifty times and torch takes seconds to import.
"""

import argparse
import json
import math
import pickle
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

EPOCHS, BATCHES, BATCH = 10, 20, 32
SIZES = {"Classifier": (64, 96, 10), "Inpainter": (128, 96, 96, 64), "Segmenter": (64, 96, 64)}


def rate(block: dict[str, Any], progress: float) -> float:
    """Return the learning rate after this share of the training."""
    delay = block.get("delay", 0)
    t = max(0, progress - delay) / (1 - delay)
    factors = {
        "step": lambda: block["gamma"] ** (t // block["step_size"]),
        "poly": lambda: (1 - t) ** block["power"],
        "exp": lambda: block["final"] ** t,
        "linear": lambda: min(1, (1 - t) / (1 - block["hold"])),
        "cosine": lambda: (1 + math.cos(math.pi * t)) / 2,
    }
    return block["base_lr"] * factors[block["policy"]]()


def forward(weights: list[np.ndarray], x: np.ndarray) -> list[np.ndarray]:
    """Return the input of each layer, and the output."""
    values = [x]
    for index in range(0, len(weights), 2):
        out = values[-1] @ weights[index] + weights[index + 1]
        values.append(out if index + 2 == len(weights) else np.maximum(out, 0))
    return values


def backward(weights: list[np.ndarray], values: list[np.ndarray], slope: np.ndarray) -> list[Any]:
    gradients: list[Any] = []
    for matrix, x in zip(weights[-2::-2], values[-2::-1], strict=True):
        gradients[:0] = [x.T @ slope, slope.sum(0)]
        slope = (slope @ matrix.T) * (x > 0)
    return gradients


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def edge_slope(pictures: np.ndarray) -> np.ndarray:
    """Return the gradient of the mean absolute difference of neighbours in a row."""
    signs = np.sign(np.diff(pictures.reshape(-1, 8, 8)))
    return -np.diff(signs, prepend=0, append=0).reshape(pictures.shape) / signs.size


def loss_slope(args: argparse.Namespace, out: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the gradient of the weighted loss at the network's output."""
    if args.task == "Classifier":
        found = np.exp(log_softmax(out))
        slope = (found - np.eye(10)[y] + args.smoothing * (found - 0.1)) / len(y)
        return slope + args.logits * 2 * out / out.size
    if args.task == "Inpainter":
        error = out - y
        slope = (2 * error + args.absolute * np.sign(error)) / error.size
        return slope + args.edges * edge_slope(error)
    found = (1 + np.tanh(out / 2)) / 2
    total = (found + y).sum()
    dice = 2 * ((found * y).sum() / total - y) / total
    terms = args.dice * dice + args.smoothness * edge_slope(found)
    return (found - y) / y.size + terms * found * (1 - found)


def error(task: str, out: np.ndarray, y: np.ndarray) -> float:
    if task == "Classifier":
        return float(-log_softmax(out)[np.arange(len(y)), y].mean())
    if task == "Inpainter":
        return float(np.square(out - y).mean())
    return float(1 - ((out > 0) & (y > 0)).sum() / ((out > 0) | (y > 0)).sum())


def update(task: str, state: dict[str, Any], gradients: list[Any], lr: float, count: int) -> None:
    """Make a step of SGD with momentum for the classifier, and of Adam for the others."""
    for weight, mean, square, gradient in zip(*state.values(), gradients, strict=True):
        if task == "Classifier":
            mean[:] = 0.9 * mean + gradient
            weight -= lr * mean
            continue
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient * gradient - square)
        weight -= lr / (1 - 0.9**count) * mean / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)


def fresh_state(task: str, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    weights = [
        (rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32)
        for inputs, outputs in pairwise(SIZES[task])
        for shape in ((inputs, outputs), outputs)
    ]
    return {"weights": weights} | {key: [0 * w for w in weights] for key in ("means", "squares")}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--task", choices=SIZES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--schedule", type=json.loads)
    parser.add_argument("--resume", type=Path)
    parser.add_argument("--smoothing", type=float)
    parser.add_argument("--logits", type=float)
    parser.add_argument("--absolute", type=float)
    parser.add_argument("--edges", type=float)
    parser.add_argument("--dice", type=float)
    parser.add_argument("--smoothness", type=float)
    args = parser.parse_args()

    train, validation, test = pickle.loads(Path(f"{args.task}.data").read_bytes())
    first, state = 0, fresh_state(args.task, args.seed)
    if args.resume:
        first, state = pickle.loads(args.resume.read_bytes())
    weights = state["weights"]
    for epoch in range(first, EPOCHS):
        rng = np.random.default_rng([args.seed, epoch])
        for step in range(epoch * BATCHES, (epoch + 1) * BATCHES):
            index = rng.integers(len(train[0]), size=BATCH)
            x, y = train[0][index], train[1][index]
            if args.task == "Classifier":
                x = x + 0.3 * rng.standard_normal(x.shape, np.float32)
            values = forward(weights, x)
            slope = loss_slope(args, values[-1], y).astype(np.float32)
            lr = rate(args.schedule, step / (EPOCHS * BATCHES))
            update(args.task, state, backward(weights, values, slope), lr, step + 1)
        Path("last.pkl").write_bytes(pickle.dumps((epoch + 1, state)))
        val, held = (error(args.task, forward(weights, x)[-1], y) for x, y in (validation, test))
        print(f"epoch {epoch + 1} val_error: {val:.8f} test_error: {held:.8f}")


if __name__ == "__main__":
    main()

"""An ordinary script, with flags in and printed lines out. It knows nothing of raysearch."""

import argparse
from pathlib import Path

import joblib
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--decay", type=float, default=1e-4)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path())
args = parser.parse_args()

x, y = load_digits(return_X_y=True)
model = MLPClassifier(learning_rate_init=args.lr, alpha=args.decay, random_state=args.seed)
for epoch in range(args.epochs):
    model.partial_fit(x[:1400] / 16, y[:1400], classes=range(10))
    print(f"epoch {epoch}  accuracy: {model.score(x[1400:] / 16, y[1400:]):.4f}")
joblib.dump(model, args.out / "model.joblib")

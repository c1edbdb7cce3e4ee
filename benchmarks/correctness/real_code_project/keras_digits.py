"""A Keras script that keeps its best model and its history. It knows nothing of raysearch."""

import argparse
import json
from pathlib import Path

import keras
from sklearn.datasets import load_digits

x, y = load_digits(return_X_y=True)
train, held_out = (x[:1400] / 16, y[:1400]), (x[1400:] / 16, y[1400:])

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(args.lr), "sparse_categorical_crossentropy")
    keep_best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
    run = model.fit(*train, 16, args.epochs, validation_data=held_out, callbacks=[keep_best])
    Path("history.json").write_text(json.dumps(run.history))

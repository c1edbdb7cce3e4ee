"""A study from Python, or from a notebook, with Ray Tune's own distributions."""

from ray import tune
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import raysearch


def train(config):
    x, y = load_digits(return_X_y=True)
    model = MLPClassifier([config["width"]], learning_rate_init=config["lr"], random_state=0)
    for _ in range(8):
        model.partial_fit(x[:1400] / 16, y[:1400], classes=range(10))
        raysearch.report({"accuracy": model.score(x[1400:] / 16, y[1400:])})


if __name__ == "__main__":
    space = {"lr": tune.loguniform(1e-4, 0.1), "width": tune.choice([16, 64, 256])}
    study = raysearch.tune(
        train, space, metric="accuracy", mode="max", steps=8, budget={"trials": 8}
    )
    print(study.to_dataframe().sort_values("score").tail(3))
    print(study.to_optuna().best_params)

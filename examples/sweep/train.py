"""A script written for W&B Sweeps. Under raysearch it needs no account, nor wandb itself."""

import wandb
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

wandb.init(project="digits", config={"lr": 1e-3, "width": 64, "epochs": 9})
config = wandb.config

x, y = load_digits(return_X_y=True)
model = MLPClassifier([config.width], learning_rate_init=config.lr, random_state=0)
for _ in range(config.epochs):
    model.partial_fit(x[:1400] / 16, y[:1400], classes=range(10))
    wandb.log({"loss": model.loss_, "accuracy": model.score(x[1400:] / 16, y[1400:])})
wandb.finish()

"""A trainable class: its data stays loaded from trial to trial, and its model can be exported."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import raysearch


class Digits(raysearch.Trainable):
    class Params(raysearch.Params):
        schedule: raysearch.Schedule = raysearch.Schedule(policy="fixed", base_lr=0.01)
        """The learning rate over the trial."""
        smoothing: float = 0.0
        """Label smoothing in the training loss."""

    metric, mode = "loss", "min"
    resettable = ("schedule", "smoothing")  # these change without another `setup`
    forkable = resettable  # and they may change within a run, too

    def setup(self, params):
        x, self.y = (torch.tensor(a, device=self.device) for a in load_digits(return_X_y=True))
        self.x = x.float() / 16

    def reset(self, params, seed):
        self.model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(self.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), momentum=0.9)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)
        self.criterion = nn.CrossEntropyLoss(label_smoothing=params.smoothing)

    def step(self, step):
        batch = torch.randint(1400, (64,))
        loss = self.criterion(self.model(self.x[batch]), self.y[batch])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return {"loss": loss}

    def evaluate(self):
        return {
            "loss": nn.functional.cross_entropy(self.model(self.x[1400:]), self.y[1400:]).item()
        }

    def state_dict(self):
        return {k: getattr(self, k).state_dict() for k in ("model", "optimizer", "scheduler")}

    def load_state_dict(self, state):
        for name, part in state.items():
            getattr(self, name).load_state_dict(part)

"""A class and a function that may fork. Each reports the values that its optimiser really has."""

import torch

import raysearch


def update(w, optimizer, weight):
    target = 1 + 0.3 * torch.randn(3)
    optimizer.zero_grad()
    ((w - target).square().mean() + weight * w.abs().mean()).backward()
    optimizer.step()


def metrics(w, optimizer):
    group = optimizer.param_groups[0]
    applied = {"rate": group["lr"], "decay": group["weight_decay"], "beta": group["betas"][0]}
    return {"loss": (w - 1).square().mean().item(), **applied}


class Fit(raysearch.Trainable):
    class Params(raysearch.Params):
        schedule: raysearch.Schedule = raysearch.Schedule(policy="cosine", base_lr=0.01)
        weight_decay: float = 0.1
        penalty: float = 0.1
        start: float = 0.0

    resettable = ("schedule", "weight_decay", "penalty", "start")
    forkable = ("schedule", "weight_decay", "penalty")
    resume_only = ("scheduler", "optimizer")

    def reset(self, params, seed):
        self.params, self.w = params, torch.nn.Parameter(torch.full([3], params.start))
        self.optimizer = torch.optim.AdamW([self.w], weight_decay=params.weight_decay)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)

    def step(self, step):
        update(self.w, self.optimizer, self.params.penalty)
        self.scheduler.step()

    def evaluate(self):
        return metrics(self.w, self.optimizer)

    def state_dict(self):
        return {"w": self.w} | {key: getattr(self, key).state_dict() for key in self.resume_only}

    def load_state_dict(self, state):
        self.w.data.copy_(state["w"])
        for key in self.resume_only:
            getattr(self, key).load_state_dict(state[key])


class Unforkable(Fit):
    forkable = ()


class Erratic(Fit):
    """Its best report may come at any step, as with a model that overfits."""

    def evaluate(self):
        return {"loss": (1e4 * self.w.sum().item()) % 1}


def fit(config):
    w, done = torch.nn.Parameter(torch.zeros(3)), 0
    betas = (1 - config["forgetting"], 0.99)
    optimizer = torch.optim.AdamW([w], config["lr"], betas, weight_decay=config["decay"])
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    if state := raysearch.get_checkpoint():
        w.data, done = state["w"], state["done"]
        optimizer.load_state_dict(state["optimizer"])
        scheduler.load_state_dict(state["scheduler"])
    for epoch in range(done, 5):
        update(w, optimizer, 0)
        scheduler.step()
        parts = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
        raysearch.report(metrics(w, optimizer), {"w": w.data, "done": epoch + 1, **parts})

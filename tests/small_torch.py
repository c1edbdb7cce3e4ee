"""The little of torch that the hook patches. A program that imports it as `torch` starts at once."""

from types import SimpleNamespace


class Optimizer:
    def __init__(self, lr):
        self.defaults, self.param_groups, self.state = {"lr": lr}, [], {}
        self.add_param_group({"params": [SimpleNamespace(shape=(), numel=lambda: 1)], "lr": lr})

    def add_param_group(self, group):
        self.param_groups.append(group)

    def __setstate__(self, state):
        self.param_groups = state["param_groups"]

    def state_dict(self):
        return {"param_groups": [{**group, "params": []} for group in self.param_groups]}

    def load_state_dict(self, state):
        pairs = zip(state["param_groups"], self.param_groups, strict=True)
        groups = [{**saved, "params": own["params"]} for saved, own in pairs]
        self.__setstate__({"param_groups": groups})

    def step(self):
        """Returns the rate, for the program to apply."""
        return self.param_groups[0]["lr"]


class _WithAnyMethod(type):
    def __getattr__(cls, name):
        return lambda *arguments: None


class Module(metaclass=_WithAnyMethod):
    pass


class Scheduler:
    pass


def save():
    pass


schedulers = SimpleNamespace(LRScheduler=Scheduler, ReduceLROnPlateau=Scheduler)
optim = SimpleNamespace(Optimizer=Optimizer, lr_scheduler=schedulers)
nn, cuda, serialization = SimpleNamespace(Module=Module), SimpleNamespace(), SimpleNamespace()

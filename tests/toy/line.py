"""A user's own trainable: it fits one number, noisily, and can be told to go wrong."""

import os
import time
from pathlib import Path
from typing import Literal

import noise
import torch

import raysearch


def commit(fault):
    if fault == "raise":
        raise ValueError("[bold]broken[/bold] on purpose")
    if fault == "exit":
        raise SystemExit(3)
    if fault == "memory":
        torch.empty(2**60, dtype=torch.uint8)
    if fault == "cuda":
        raise RuntimeError("CUDA error: device-side assert triggered")
    if fault == "hang":
        time.sleep(1e6)
    if fault == "read":
        Path("needed.txt").read_text()


class Line(raysearch.Trainable):
    class Params(raysearch.Params):
        data: Path | None = None
        schedule: raysearch.Schedule = raysearch.Schedule(policy="fixed", base_lr=0.01)
        noise: float = 0.01
        width: int = 1
        label: str = ""
        fault: Literal["none", "raise", "nan", "exit", "memory", "cuda", "hang", "read"] = "none"
        fault_at: int = 0

    metric, mode = "loss", "min"
    resettable = ("schedule", "noise", "label", "fault", "fault_at")
    resume_only = ("optimizer", "scheduler")
    setups = 0

    def setup(self, params):
        Line.setups += 1
        self.w = torch.nn.Parameter(torch.zeros(params.width))

    def reset(self, params, seed):
        self.params = params
        torch.nn.init.normal_(self.w, std=0.01)
        self.optimizer = torch.optim.SGD([self.w], momentum=0.5)
        self.scheduler = params.schedule.scheduler(self.optimizer, self.steps)

    def step(self, step):
        loss = (self.w - 1 + self.params.noise * noise.draw()).square().mean()
        fault = self.params.fault if step >= self.params.fault_at else "none"
        commit(fault)
        self.obey_files(step)
        self.optimizer.zero_grad()
        (loss * float("nan") if fault == "nan" else loss).backward()
        self.optimizer.step()
        self.scheduler.step()
        return {"loss": loss}

    def obey_files(self, step):
        """A test logs, holds, slows or kills a worker by leaving a file beside this one."""
        if Path("steps.log").exists():
            with Path("steps.log").open("a") as file:
                print(self.params.model_dump_json(), step, file=file)
        if Path(f"hold-{step}").exists():
            Path("held").touch()
            while Path(f"hold-{step}").exists():
                time.sleep(0.1)
        if Path("slow").exists():
            time.sleep(1)
        try:
            Path(f"die-{step}").unlink()
        except FileNotFoundError:
            return
        os._exit(1)

    def evaluate(self):
        print("evaluating")
        return {"loss": (self.w - 1).square().mean().item(), "pid": os.getpid(), "odd [name]": 1}

    def pictures(self):
        return {"weight": self.w.detach()[0].expand(3, 8, 8)}

    def infer(self, inputs):
        return self.w.item() * inputs

    def state_dict(self):
        return {
            "w": self.w,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
        }

    def load_state_dict(self, state):
        self.w.data.copy_(state["w"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])

"""Kills a study's driver and workers at seeded random moments, and checks that nothing is lost.

Each trial is then compared with an unbroken run of its settings. It exits with 1 on any fault.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch
from alone import run_alone
from witness_trainable import STEPS_LOG

import raysearch
from raysearch._base.environment import quiet_libraries
from raysearch._space.space import load_space
from raysearch._study.trial import Report
from raysearch._worker.classes.class_runner import ClassRunner
from raysearch._worker.messages import Device, Job

TRIALS, REPORT_EVERY = 60, 10
SPACE = f"""
trainable: witness_trainable.py:Witness
steps: 90
report_every: {REPORT_EVERY}
budget: {{trials: {TRIALS}}}
resources: {{gpus: 0, cpus: 1, max_concurrent: 2}}
search: {{confirm: 2}}
params:
  schedule:
    base_lr: {{loguniform: [1e-4, 0.1]}}
    policy: {{choice: {{fixed: {{}}, poly: {{power: {{uniform: [0.5, 2]}}}}}}}}
  dropout: {{uniform: [0, 0.5]}}
"""
# Whom to kill and when, with its weight.
KILLS = {
    ("driver", "starting"): 2,
    ("driver", "training"): 4,
    ("driver", "writing a checkpoint"): 2,
    ("driver", "writing the record"): 2,
    ("worker", "training"): 8,
    ("worker", "writing a checkpoint"): 2,
    ("mailbox", "training"): 1,
}


@dataclass
class Findings:
    kills: Counter[tuple[str, str]] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    workers_gone_s: list[float] = field(default_factory=list)
    all_gone_s: list[float] = field(default_factory=list)
    redone: list[int] = field(default_factory=list)
    compared: Counter[str] = field(default_factory=Counter)


class Victim:
    """One study, run by the same command until it ends."""

    def __init__(self, folder: Path, findings: Findings) -> None:
        self.folder, self.study, self.findings = folder, folder / "study", findings
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("witness_trainable.py"), folder)
        (folder / "space.yml").write_text(SPACE)
        (folder / STEPS_LOG).touch()
        self.seen: dict[tuple[str, int], Report] = {}
        self.driver = self._start()

    def kill(self, whom: str, when: str, rng: random.Random) -> bool:
        """Kill a process. Return False if the study ended first."""
        if when == "starting":
            time.sleep(rng.uniform(0, 20))
        else:
            made = len(self.steps())
            self._wait(lambda: len(self.steps()) > made, 0.1)
            time.sleep(rng.uniform(0, 3))
        worker = rng.choice(self.steps()[-2:])[2] if whom == "worker" else None
        if whom == "mailbox":  # the actor through which every result passes
            worker = next((p.pid for p in self._family() if _is_mailbox(p)), -1)
        family = [] if worker else self._family()
        if when == "writing a checkpoint":
            self._wait(lambda: any(self.study.glob("trials/*/.staging/*")), 0.001)
        elif when == "writing the record":  # between its new line and the deletion of old files
            size = self._record_size()
            self._wait(lambda: self._record_size() != size, 0)
        if self.driver.poll() is not None:
            return False
        if worker is None:
            self._kill_driver(family)
        elif victim := next((p for p in self._family() if p.pid == worker), None):
            victim.kill()
            _wait_until_gone([victim])
        else:
            return self.kill(whom, when, rng)
        self.findings.kills[whom, when] += 1
        self.check_record()
        if worker is None:
            self.driver = self._start()
        return True

    def steps(self) -> list[tuple[str, int, int]]:
        """The trial, the step and the worker of every step made."""
        lines = (self.folder / STEPS_LOG).read_text().split("\n")[:-1]
        return [(name, int(step), int(pid)) for name, step, pid in map(str.split, lines)]

    def check_record(self) -> None:
        """Every report that was ever seen is still there, with the time that it was made at."""
        records = (
            raysearch.load(self.study)._records
            if self.study.joinpath("study.json").exists()
            else []
        )
        now = {(trial.name, report.step): report for trial in records for report in trial.reports}
        lost = [key for key, report in self.seen.items() if now.get(key) != report]
        self.findings.faults += [f"the report {key} was lost or changed" for key in lost]
        self.seen = now

    def _record_size(self) -> int:
        return sum(path.stat().st_size for path in self.study.glob("trials/*/record.jsonl"))

    def _start(self) -> psutil.Popen:
        with (self.folder / "output.txt").open("a") as output:
            command = [sys.executable, "-m", "raysearch", "tune", "space.yml", "--out", "study"]
            return psutil.Popen(command, cwd=self.folder, stdout=output, stderr=subprocess.STDOUT)

    def _wait(self, condition: Callable[[], bool], pause: float) -> None:
        while self.driver.poll() is None and not condition():
            time.sleep(pause)

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return self.driver.children(recursive=True)
        return []

    def _kill_driver(self, family: list[psutil.Process]) -> None:
        self.driver.kill()
        began, trained = time.monotonic(), {pid for _, _, pid in self.steps()}
        self.driver.wait()
        if workers := [process for process in family if process.pid in trained]:
            _wait_until_gone(workers)
            self.findings.workers_gone_s.append(time.monotonic() - began)
        if not _wait_until_gone(family):
            self.findings.faults.append("a process outlived the driver by two minutes")
        self.findings.all_gone_s.append(time.monotonic() - began)


def _is_mailbox(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.name().startswith("ray::Mailbox")
    return False


def _wait_until_gone(processes: list[psutil.Process]) -> bool:
    def lives(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 120
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(lives, processes))


def check_finished(victim: Victim, findings: Findings) -> None:
    from mlflow import MlflowClient

    def expect(holds: Any, fault: str) -> None:
        if not holds:
            findings.faults.append(fault)

    expect(victim.driver.wait() == 0, "the last run failed")
    victim.check_record()
    study = raysearch.load(victim.study)
    client = MlflowClient(study.tracking_uri)
    expect(len(study.trials) == TRIALS, f"{len(study.trials)} trials, for a budget of {TRIALS}")
    expect(study.to_dict()["verdict"], "there is no verdict")
    expect(all(t.state.is_finished() for t in study.to_optuna().trials), "running in Optuna")
    runs = client.search_runs(["1"])
    expect(len(runs) == 1 + len(study._records), f"{len(runs)} runs in MLflow")
    expect(all(run.info.status != "RUNNING" for run in runs), "running in MLflow")

    runner = ClassRunner(Job.of(load_space(victim.folder / "space.yml"), True), Device())
    for trial, record in zip(study.trials + study.confirmations, study._records, strict=True):
        findings.compared[trial.state] += 1
        reports, weights = [], {}
        for result in run_alone(runner, trial.params, trial.seed, trial.steps):
            assert result.checkpoint
            reports.append(result.report)
            weights[result.report.step] = result.checkpoint.weights.read_bytes()
        expect(_curve(reports) == _curve(record.reports), f"{record.name} has another curve")
        logged = sorted((m.step, m.value) for m in client.get_metric_history(trial.run_id, "loss"))
        expect(logged == [(r.step, r.metrics["loss"]) for r in reports], f"{record.name} in MLflow")
        if best := min(reversed(reports), key=lambda r: r.metrics["loss"], default=None):
            kept = trial.checkpoint
            expect(kept and kept.read_bytes() == weights[best.step], f"{record.name}'s weights")

    reached: dict[str, int] = {}
    for name, step, _ in victim.steps():
        findings.redone += [reached[name] - step] if step < reached.get(name, 0) else []
        reached[name] = step + 1
    expect(max(findings.redone, default=0) <= REPORT_EVERY, "more than one interval was redone")


def _curve(reports: Any) -> list[Any]:
    return [
        (r.step, r.metrics, {name: [*map(tuple, points)] for name, points in r.curves.items()})
        for r in reports
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, findings = random.Random(arguments.seed), Findings()
    planned = rng.choices([*KILLS], [*KILLS.values()], k=arguments.kills)
    folder, studies = Path(tempfile.mkdtemp(prefix="faults-")), 0
    torch.set_num_threads(1)
    while planned:
        victim = Victim(folder / str(studies := studies + 1), findings)
        try:
            while planned and victim.kill(*planned[0], rng):
                print(f"Kill {findings.kills.total()}: {', '.join(planned.pop(0))}", flush=True)
            with quiet_libraries():
                check_finished(victim, findings)
        finally:
            with suppress(psutil.NoSuchProcess):
                victim.driver.kill()

    for (whom, when), count in sorted(findings.kills.items()):
        print(f"{count:3} kills of the {whom}, {when}")
    print(f"Studies: {studies}. Runs compared with unbroken ones: {dict(findings.compared)}")
    print(
        f"Set back {len(findings.redone)} times, by at most {max(findings.redone, default=0)} "
        f"steps. A report interval has {REPORT_EVERY}."
    )
    print(
        f"After the driver, its workers lived at most {max(findings.workers_gone_s, default=0):.1f}"
        f" s, and any of its processes {max(findings.all_gone_s, default=0):.1f} s."
    )
    if findings.faults:
        sys.exit("\n".join([*findings.faults, f"The studies are kept in {folder}."]))
    print("Nothing was lost.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

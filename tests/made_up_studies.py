"""Studies that the real scheduler makes of made-up scores, and what a report concludes of them."""

import math
import random
from pathlib import Path

from raysearch._report.analysis.advice import advise
from raysearch._report.analysis.findings import importance_for
from raysearch._report.data import ReportData
from raysearch._search.state import TrialState
from raysearch._space.yaml.document import Document
from raysearch._study.folder import Manifest, StudyFolder
from raysearch._study.results.study import StudyResults
from raysearch._study.trial import Report, TrialRecord
from support import play, space_of

STEPS = 16
NAMES = "abcdef"
PARAMS = {name: {"uniform": [2.0, 4.0]} for name in NAMES} | {
    "size": {"choice": [16, 32, 64]},
    "optimizer": {"choice": {"adam": {}, "sgd": {"momentum": {"uniform": [2.0, 4.0]}}}},
}


def study_of(loss, seed, budget, noise=1.0, params=PARAMS, slots=1, **search):
    """Each trial's curve is `loss(params)`, plus its own luck, a little jitter, and progress."""

    def score(run, step):
        luck = random.Random(f"{seed} {run.number}").gauss(0, 1)
        jitter = random.Random(f"{seed} {run.number} {step}").gauss(0, 0.5)
        return loss(run.params) + noise * (luck + jitter) / math.hypot(1, 0.5) + 1 / step

    search = {"seed": seed, "confirm": 0, "score": "last"} | search
    scheduler, runs, _ = play(space_of(params, STEPS, budget=budget, search=search), score, slots)
    records = [
        TrialRecord(
            number=run.number,
            params=run.params,
            seed=run.seed,
            target=run.target,
            state=TrialState(run.state),
            reports=tuple(
                Report(step=step, metrics={"loss": score(run, step)})
                for step in scheduler.plan.rungs
                if step <= run.step
            ),
        )
        for run in runs
    ]
    manifest = Manifest(
        name="made up",
        command="tune",
        identity={"metric": "loss", "mode": "min", "search.score": "last", "steps": STEPS},
        defaults=None,
        searched=[],
        folder="",
        path="",
        tracking_server=None,
    )
    study = StudyResults(StudyFolder(Path("nowhere")), manifest, records, {})
    return ReportData(study, Document({"params": params}))


def conclusions(data):
    """Return the names of the parameters shown to matter, and the advice by name."""
    importance = importance_for(data, "loss")
    advice = advise(data, importance, lambda old, new: True)
    names = [leaf.name for leaf in importance.shares] if importance else []
    return names, {each.leaf.name: each for each in advice}


def planted_edge(seed):
    """Return a parameter, a side, and a loss that falls by 1 towards it. Another has a bowl."""
    rng = random.Random(f"planted {seed}")
    (name, bowl), side = rng.sample(NAMES, 2), rng.choice(["top", "bottom"])
    centre, sign = rng.uniform(2.6, 3.4), -1 if side == "top" else 1
    return name, side, bowl, lambda p: sign * p[name] / 2 + (p[bowl] - centre) ** 2 / 2

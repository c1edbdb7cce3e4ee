"""Times the report of a large study: writing it, and opening it in Chromium.

python benchmarks/speed/html_report.py --trials 2000
"""

import argparse
import math
import random
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

import raysearch
from raysearch._launch import describe_study
from raysearch._report.page import write_report
from raysearch._search.state import TrialState
from raysearch._space.loading import load_space
from raysearch._space.params.tree import Choice, Range, build
from raysearch._study.storage import Storage
from raysearch._study.trial import Report, TrialRecord

STEPS, EVERY = 400, 50


def make_study(path: Path, trials: int) -> None:
    """Made-up curves over the shipped `adagan` space, stopped in the shares that rungs give."""
    space, rng = load_space("adagan"), random.Random(0)
    folder, manifest = describe_study(space, "tune", path)
    folder.write_manifest(manifest)
    folder.setup.mkdir()
    folder.space.write_text(space.to_yaml())
    storage = Storage(folder, manifest)

    def draw(leaf: Range | Choice) -> object:
        if isinstance(leaf, Choice):
            return rng.choice(leaf.values)
        if leaf.log:
            return leaf.low * (leaf.high / leaf.low) ** rng.random()
        return rng.uniform(leaf.low, leaf.high)

    for number in range(trials):
        params = build(space.tree, draw)
        schedule = raysearch.Schedule(**params["schedule"])
        floor = math.log10(schedule.base_lr / 0.02) ** 2 + 0.1 / params["loss"]["perceptual"]
        stop = rng.choices([50, 100, 200, STEPS], [18, 6, 2, 1])[0]
        reports = []
        for step in range(EVERY, stop + 1, EVERY):
            logged = range(step - EVERY, step, EVERY // 10)
            curves = {"lr": [(s, schedule.lr(s, STEPS)) for s in logged]}
            curves["train/loss"] = [(s, rng.random()) for s in logged]
            metrics = {"kid": floor + 20 / step + rng.random() / 10}
            reports.append(Report(step=step, metrics=metrics, curves=curves, time=number))
        trial = TrialRecord(number=number, params=params, seed=0, target=stop)
        state = TrialState.COMPLETE if stop == STEPS else TrialState.PRUNED
        storage.save(replace(trial, state=state, reports=tuple(reports)))


def time_opening(report: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        began = time.monotonic()
        page.goto(report.as_uri(), wait_until="commit")
        page.locator("#answer").wait_for()
        print(f"The answer shows after {time.monotonic() - began:.1f} s")
        page.locator("#progress").scroll_into_view_if_needed()
        page.locator("#progress .drawn").wait_for()
        print(f"The first chart after {time.monotonic() - began:.1f} s")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.locator(".chart:not(.drawn)").first.wait_for(state="detached", timeout=120_000)
        print(f"Every chart after {time.monotonic() - began:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--study", type=Path, help="Keep the study here, or use the one that is.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = arguments.study or Path(scratch, "study")
        if not study.exists():
            make_study(study, arguments.trials)
        began = time.monotonic()
        report = write_report(study)
        print(f"Written in {time.monotonic() - began:.1f} s: {report.stat().st_size / 1e6:.1f} MB")
        time_opening(report)


if __name__ == "__main__":
    main()

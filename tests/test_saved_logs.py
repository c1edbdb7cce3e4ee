"""`raysearch check --log` gives back the scores that were printed, in the layouts of common tools.

Each layout prints one epoch, with other numbers around the score.
"""

import json
import random
from pathlib import Path

import pytest

from raysearch import InputError
from raysearch._commands.check import run_check
from raysearch._space.loading import load_space

pytestmark = pytest.mark.usefixtures("toy")

EPOCHS = 4


def batches_and_a_test_pass(epoch, score, other):
    lines = [f"Train Epoch: {epoch} [{n}/96 ({n / 96:.0%})]\tLoss: {other()}" for n in (0, 32, 64)]
    return [*lines, "", f"Test set: Average loss: {score}, Accuracy: {40 + epoch}/48", ""]


def keras(epoch, score, other):
    names = f"accuracy: {other()} - loss: {other()} - val_accuracy: {score} - val_loss: {other()}"
    return [f"Epoch {epoch}/{EPOCHS}", f"12/12 - 3s - 250ms/step - {names}"]


def hugging_face(epoch, score, other):
    training = {"loss": other(), "grad_norm": other(), "epoch": epoch - 0.5}
    evaluation = {"eval_loss": other(), "eval_accuracy": score, "eval_runtime": other()}
    return [str(training), str(evaluation | {"epoch": float(epoch)})]


def timm(epoch, score, other):
    means = [other(), other(), score]
    return [
        f"Train: {epoch} [ 11/12 (100%)]  Loss: {other()} ({other()})  LR: 1.000e-03",
        *(
            f"Test: [ {batch}/2]  Time: {other()} ({other()})  Acc@1: {other()} ({mean})"
            for batch, mean in enumerate(means)
        ),
    ]


def mmengine(epoch, score, other):
    start = f"03/09 14:0{epoch}:27 - mmengine - INFO - "
    return [
        f"{start}Epoch(train) [{epoch}][10/12]  lr: 1.0000e-02  eta: 0:01:10  loss: {other()}",
        f"{start}Saving checkpoint at {epoch} epochs",
        f"{start}Epoch(val) [{epoch}][3/3]    accuracy/top1: {score}  accuracy/top5: {other()}",
    ]


def table(epoch, score, other):
    return [
        f"{'Class':>10}{'Images':>10}{'P':>10}{'R':>10}{'mAP50':>10}{'mAP50-95':>10}",
        f"{'all':>10}{48:>10}{other():>10}{other():>10}{score:>10}{other():>10}",
        "",
    ]


def pycocotools(epoch, score, other):
    line = " Average {:<15} @[ IoU={:<9} | area={:>6} | maxDets=100 ] = {:.3f}"
    return [
        "Accumulating evaluation results...",
        line.format("Precision  (AP)", "0.50:0.95", "all", other()),
        line.format("Precision  (AP)", "0.50", "all", score),
        line.format("Precision  (AP)", "0.50:0.95", "small", other()),
        line.format("Recall     (AR)", "0.50:0.95", "all", other()),
    ]


def progress_bar(epoch, score, other):
    bar = "\rEpoch {}: {:3.0%}|{:<4}| {}/4 [00:02<00:01, 1.90it/s, dice={}]"
    states = enumerate([other(), other(), other(), score], 1)
    return ["".join(bar.format(epoch, n / 4, "#" * n, n, value) for n, value in states)]


def json_lines(epoch, score, other):
    return [json.dumps({"epoch": epoch, "train": {"f1": other()}, "val": {"f1": score}})]


def coloured(epoch, score, other):
    return [f"\x1b[1;32m[epoch {epoch:03d}]\x1b[0m psnr=\x1b[33m{score:.3e}\x1b[0m ssim={other()}"]


def read(capfd, layout, metric, seed=0):
    """Return the scores that were printed, and those that were read."""
    rng = random.Random(seed)

    def draw():
        return rng.randrange(1, 1000) / 1000

    scores = [draw() for _ in range(EPOCHS)]
    lines = [line for epoch, score in enumerate(scores, 1) for line in layout(epoch, score, draw)]
    Path("saved.txt").write_bytes("\n".join(["Using 2 workers, seed 7", *lines, ""]).encode())
    Path("train.py").touch()
    space = {"command": ["python", "train.py"], "metric": metric, "mode": "max", "steps": EPOCHS}
    assert run_check(load_space(space), Path("saved.txt"), as_json=True) == 0
    return scores, json.loads(capfd.readouterr().out)["reports"]


@pytest.mark.parametrize(
    ("layout", "metric"),
    [
        (batches_and_a_test_pass, "test loss"),
        (keras, "val_accuracy"),
        (hugging_face, "eval_accuracy"),
        (timm, "Acc@1"),
        (mmengine, "accuracy/top1"),
        (table, "mAP50"),
        (pycocotools, "AP50"),
        (progress_bar, "dice"),
        (json_lines, "val.f1"),
        (coloured, "psnr"),
    ],
)
def test_the_printed_scores_are_read(capfd, layout, metric):
    for seed in range(3):
        printed, found = read(capfd, layout, metric, seed)
        assert found == printed


@pytest.mark.parametrize(("layout", "metric"), [(batches_and_a_test_pass, "loss"), (keras, "dice")])
def test_a_name_that_fits_two_series_or_none_is_refused(capfd, layout, metric):
    with pytest.raises(InputError, match=metric):
        read(capfd, layout, metric)

"""Printed text. Each log is read whole, line by line as a first trial, and as a later trial."""

import gc
import json
import math
import random
import re
import tracemalloc
from contextlib import suppress

import pytest
import yaml

from raysearch._worker.reading import Unreadable
from support import shared

TRAIN, VAL = (0.91, 0.62, 0.33, 0.14), (0.85, 0.71, 0.74, 0.66)


def log(epoch, before="", after="", val=VAL):
    """`{e}` counts from 1 and `{z}` from 0. `{t}`, `{v}` and `{b}` are of training, validation and a batch."""
    rows = enumerate(zip(TRAIN, val, strict=True))
    epochs = (epoch.format(z=z, e=z + 1, t=t, v=v, b=round(v + 0.2, 2)) for z, (t, v) in rows)
    return before + "\n".join(epochs) + f"\n{after}"


def whole(trial, text, metric, steps=None):
    run = trial(metric, steps)
    run.feed(text)
    return run.end()


def live(trial, text, metric, steps=None, source=None):
    run = trial(metric, steps, source)
    for piece in re.split(r"(?<=[\r\n])", text):
        run.print(piece)
    return run.end(), run.reader.source


def every_way(trial, text, metric, steps=None):
    first, source = live(trial, text, metric, steps)
    assert whole(trial, text, metric, steps) == first
    assert live(trial, text, metric, steps, source)[0] == first
    return first


READ = {
    "pairs": ("loss", log("epoch {e}: loss: {v}, acc=91.5%")),
    "case and a full stop": ("loss", log("[INFO] val_loss=9 train/loss=8 Loss = {v}.\r")),
    "json": ("val.acc", log('{{"acc": {t}, "val": {{"acc": {v}}}, "name": "x"}}')),
    "a tensor": ("loss", log("{{'loss': tensor({v}, grad_fn=<Mean>)}}")),
    "two words": ("val loss", log("train loss: {t}, val loss: {v}")),
    "a sentence": ("error", log("Validation error was {v}")),
    "a long label": ("accuracy", log("Accuracy of the net on the 500 test images: {v} %")),
    "a generic last word": ("IoU", log("Validation IoU score: {v}")),
    "the role holds for the line": ("val acc", log("Train loss 2.{e} acc {t} | Val loss 3.{e} acc {v}")),
    "the role follows": ("val loss", log("epoch {e} loss: train {t}, val {v}")),
    "the role is a value": ("valid acc", log("acc={t} split=train\nacc={v} split=valid")),
    "the role is a heading": ("testing acc", log("Training\nacc: {t}\nTesting\nacc: {v}")),
    "brackets in the name": ("mAP50(B)", log("epoch {e} mAP50(M): {t} mAP50(B): {v}")),
    "another script": ("精度", log("第{e}轮 精度：{v}")),  # noqa: RUF001
    "best beside it": ("loss", log("best loss: 0.1 loss: {v}")),
    "a remark at times": ("acc", "ep 1 acc 0.85\nep 2 (better) acc 0.71\nep 3 acc 0.74\nep 4 (better) acc 0.66\n"),
    "batches and a summary": ("loss", log("epoch {e} batch 1 loss {b}\nepoch {e} batch 2 loss {t}\nepoch {e} loss {v}")),
    "a bar and a summary": ("loss", log("\r 50%|# | 1/2 [00:01<00:01, loss={t}]\r100%|##| 2/2 [00:01<00:00, loss={b}]\nmean loss {v}")),
    "a closing mean": ("top1", log("Eval [0/9] top1 {t} ({t})\nEval [5/9] top1 {t} ({b})\nEval [8/9] top1 {b} ({v})")),
    "a summary of the nearer batches": ("test top1", log("Epoch [{z}][9/9] top1 1 ({t})\nTest [1/9] top1 1 ({b})\n * top1 {v}")),
    "a deviation is no mean": ("acc", log("epoch {e} acc {v} (0.01)")),
    "a bar that lags": ("val_loss", log("\rEpoch {z}:   0%|  | 0/2 [00:00<?, val_loss={b}]\rEpoch {z}: 100%|##| 2/2 [00:01<00:00, val_loss={b}]\n\rValidation: 100%|#| 1/1 [00:00<00:00]\x1b[A\rEpoch {z}: 100%|##| 2/2 [00:01<00:00, val_loss={v}]")),
    "backspaces": ("loss", log("Epoch {e}/4\n1/2 [=>..] - loss: {t}\b\b\b\r2/2 [====] - loss: \x1b[32m{v}\x1b[0m")),
    "a print beside a bar": ("acc", log("\r 25%|# | {z}/4 [00:01<00:03, 1.00it/s]epoch {e} acc {v}")),
    "a bar of epochs": ("loss", log("\repochs: 0%| | {z}/4 [00:01<00:01, loss={v}]\repochs: 9%| | {e}/4 [00:01<00:01, loss={v}]").replace("\n", "")),
    "a table": ("Valid Loss", log("{e}  {t}  {v}  00:03\nwrote a file now", before="Epoch  Train Loss  Valid Loss  Time\n")),
    "a bar between rows": ("acc", log("\r 50%|# | 1/2\r   \r{z}  {t}  {v}", before="epoch  loss  acc\n")),
    "a table of pipes": ("miou", log("| class | acc | miou |\n|---|---|---|\n| all | {t} | {v} |")),
    "a table again at the end": ("top1", log("Epoch  loss  size\n\r  0%|  | 0/8 [00:00<?]\r{e}/4  {t}  32\nset  top1  top5\nall  {v}  1", after="set  top1  top5\nall  0.849  1\n")),
    "an echo": ("l1", log("epoch {e} l1 {v}", before="Namespace(lr=0.1, l1=10.0)\n")),
    "an echo of the same shape": ("l1", log("l1: {v}", before="gan: 1\nl1: 10\nwidth: 4\n")),
    "a check before training": ("acc", log("Epoch {e}/4\nacc: {v}", before="acc: 0.1\n")),
    "two handlers": ("acc", log("12:00:0{e} epoch {e} acc {v}\nINFO:root:epoch {e} acc {v}")),
    "each line twice": ("acc", log("acc: {v}\nacc: {v}")),
    "ranks that differ": ("acc", log("[rank1] epoch {e} acc {t}\n[rank0] epoch {e} acc {v}")),
    "a closing summary": ("acc", log("epoch {e} acc: {v}", after="Best acc: 0.85\nTest acc: 0.5\nacc: 0.66\n")),
    "the best epoch again": ("acc", log("epoch {e} acc {v}", after="epoch 1 acc 0.85\n")),
    "ranks as Slurm labels them": ("acc", log("0: epoch {e} acc {v}\n1: epoch {e} acc {v}")),
    "steps and a summary": ("loss", log("step {z}10 loss {b}\nstep {z}20 loss {t}\nepoch {e} loss {v}")),
    "tuples": ("top1", log("OrderedDict([('loss', {t}), ('top1', {v})])")),
    "a path": ("acc", log("wrote out/epoch={e}-acc={b}.ckpt\nacc={v}")),
}  # fmt: skip


@pytest.mark.parametrize("name", READ)
def test_reports_are_read(trial, name):
    metric, text = READ[name]
    assert every_way(trial, text, metric) == [*VAL]


def typed_over(value, count):
    """A bar into whose middle the count is typed afterwards."""
    return f" [======......] Acc: {value}" + "\b" * 19 + f" {count} "


REFUSED = {
    "in one line": ("acc", log("Epoch {e}, Train Acc: {t}, Test Acc: {v}")),
    "one has no word": ("loss", log("loss: {t} val loss: {v}")),
    "no words at all": ("acc", log("Epoch {e}\nacc: {t}\nacc: {v}")),
    "twice in a line": ("loss", log("train/val loss: {t}/{v}")),
    "classes": ("iou", log("class 0 iou {t}\nclass 1 iou {v}")),
    "folds": ("acc", log("fold 1 epoch {e} acc {t}") + log("fold 2 epoch {e} acc {v}")),
    "epochs that start again": ("acc", log("epoch {e} acc {t}") + log("epoch {e} acc {v}")),
    "json": ("loss", log('{{"mode": "train", "loss": {t}}}\n{{"mode": "val", "loss": {v}}}')),
    "sets that differ in digits": (
        "psnr",
        log("Validation Set5\n\t # psnr: {t}\nValidation Set14\n\t # psnr: {v}"),
    ),
    "one bar for two passes": (
        "acc",
        log(
            "Epoch: {z}\n"
            + typed_over("{b}", "1/2")
            + "\r"
            + typed_over("{t}", "2/2")
            + "\n"
            + typed_over("{v}", "1/1")
        ),
    ),
    "headings": ("psnr", log("set5:\n  psnr: {t}\nurban:\n  psnr: {v}")),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_gives_the_metric_to_write_for_each_series(trial, name):
    metric, text = REFUSED[name]
    with pytest.raises(Unreadable, match="fits 2 series"):
        live(trial, text, metric)
    with pytest.raises(Unreadable) as error:
        whole(trial, text, metric)
    lines = re.findall(r"metric: .*", str(error.value))
    names = [yaml.safe_load(line)["metric"] for line in lines]
    assert [every_way(trial, text, name) for name in names] == [[*TRAIN], [*VAL]]


@pytest.mark.parametrize("where", ["[{}/99]", ""])
def test_a_running_mean_that_is_never_closed_is_refused(trial, where):
    batches = "".join(f"{where.format(i)} acc {i} (0.{i})\n" for i in range(6))
    with pytest.raises(Unreadable, match="only as a running mean"):
        whole(trial, f"Epoch 1\n{batches}Epoch 2\n{batches}", "acc")


def test_a_refusal_offers_the_mean_that_follows_the_folds(trial):
    text = log("fold 1 epoch {e} acc {t}") + log(
        "fold 2 epoch {e} acc {v}", after="mean acc: 0.4\n"
    )
    with pytest.raises(Unreadable, match="metric: mean acc"):
        whole(trial, text, "acc")
    assert whole(trial, text, "mean acc") == [0.4]


def test_an_ambiguous_name_is_refused_while_the_program_runs(trial):
    with pytest.raises(Unreadable, match=r"Train Acc\n.*Epoch 0.*\n.*Test Acc"):
        trial("acc").print("Epoch 0, Train Acc: 71, Test Acc: 69\n")


def test_a_rival_that_comes_late_is_refused(trial):
    run = trial("acc")
    assert run.print(log("epoch {e} train acc {t}")) == [*TRAIN]
    with pytest.raises(Unreadable, match="metric: test acc"):
        run.print("test acc 0.5\n")


def test_a_later_trial_reports_at_once(trial):
    first = trial("acc")
    assert first.print("acc: 9\nepoch 1 acc: 1\n") == []
    assert first.print("epoch 2 acc: 2\n") == [1, 2]
    later = trial("acc", source=first.reader.source)
    assert [r.metrics["acc"] for r in later.feed("acc: 9\nepoch 1 acc: 3\n")] == [3]


def test_a_crash_fixes_nothing_for_the_study(trial):
    run = trial("loss")
    run.print("epoch 1 batch 1 loss 9\n")
    assert len(run.reader.finish(succeeded=False)) == 1
    assert run.reader.source is None


def test_a_plateau_counts(trial):
    text = "loss: 0.5\nloss: 0.4\nloss: 0.4\nloss: 0.4\n"
    assert every_way(trial, text, "loss") == [0.5, 0.4, 0.4, 0.4]


def test_other_numbers_of_the_line_are_logged(trial):
    run = trial("val loss")
    run.print("lr=0.1\ntrain loss: 1 val loss: nan, acc: 17/20\n")
    assert math.isnan(*run.end())
    assert run.readings[0].metrics.keys() == {"val loss", "train loss", "val acc"}
    assert run.readings[0].metrics["val acc"] == 0.85


def test_a_comma_in_a_number_is_not_guessed_at(trial):
    assert whole(trial, "loss: 1,234.5\n", "loss") == [1234.5]
    with pytest.raises(Unreadable, match="has a comma"):
        whole(trial, "loss: 999\nloss: 1,234\n", "loss")


@pytest.mark.parametrize(
    ("metric", "text", "advice"),
    [
        ("loss", "loss: information\nmean_loss: 3\n", "Did you mean 'mean_loss'?"),
        ("val_acc", log("Train Acc: {t} Val Acc: {v}"), "Did you mean 'val Acc'?"),
        ("dice", log("epoch {e} val_dice {v}", before="dice: 1.0\n"), "'val_dice'"),
        ("val acc", log("epoch {e} test acc {v}"), "metric: test acc"),
    ],
)
def test_advice_names_what_was_printed(trial, metric, text, advice):
    run = trial(metric)
    run.print(text)
    assert run.end() == []
    assert advice in run.reader.advice()


def test_a_pattern_reads_each_line_that_it_matches_and_no_other_source(trial):
    run = trial("loss", pattern=r"(?P<train>\d) +val loss: (\d)")
    run.write("log.csv", "loss\n7\n8\n")
    assert run.print("0 val loss: 9\r1 val loss: 2\n1 val loss: 2\nloss: 3\n") == [2, 2]
    assert run.readings[0].metrics == {"train": 1, "loss": 2}
    with pytest.raises(Unreadable, match="not a number"):
        trial("loss", pattern=r"loss: (\S+)").print("loss: high\n")


def test_the_pieces_in_which_output_comes_do_not_matter(trial):
    draw = random.Random(0)
    for metric, text in READ.values():
        run, cuts = trial(metric), sorted(draw.sample(range(len(text)), 20))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            run.feed(text[start:end])
        assert run.end() == [*VAL], text


def test_mangled_output_is_read_or_refused(trial):
    draw = random.Random(0)
    odd = [*"\r\n\0\b{}[]()|/:=,.%e- 0", "nan", "1e999", "9" * 400, "0/0", "epoch ", "val ", "²"]
    for metric, text in [*READ.values(), *REFUSED.values()] * 3:
        letters = list(text)
        for _ in range(12):
            letters[draw.randrange(len(letters))] = draw.choice(odd)
        with suppress(Unreadable):
            assert all(type(value) is float for value in whole(trial, "".join(letters), metric))


def test_memory_does_not_grow_with_a_progress_bar(trial):
    run = trial("loss")

    def draw(start, end):
        for i in range(start, end):
            run.feed(f"\r 9%|{'#' * 200}| {i}/99999 [00:01<00:01, loss=0.{i}]")
        run.feed("." * 10**6)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        _, early, late = draw(1, 10), draw(10, 100), draw(100, 1500)
        assert late - early < 20_000
    finally:
        tracemalloc.stop()


def test_the_shared_cases(trial):
    wrong = []
    for case in json.loads(shared("cases/log_lines.json").read_text()):
        for read in (whole, every_way):
            try:
                got = read(trial, case["output"], case["metric"]) or "refuse"
            except Unreadable:
                got = "refuse"
            scales = (1, 100, 0.01) if got != "refuse" else ()
            forms = [pytest.approx([k * value for value in got]) for k in scales] or [got]
            if case["want"] not in forms:
                wrong.append((case["name"], read.__name__, got))
    assert not wrong

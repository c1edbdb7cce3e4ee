"""Files, TensorBoard events and calls, and the choice between them."""

import json
import os
import struct
import time
from contextlib import chdir

import pytest
from tensorboardX import SummaryWriter
from tensorboardX.proto import event_pb2, summary_pb2, tensor_pb2

from raysearch._worker.reading import Unreadable


def event(tag, value, step, at=1.0):
    """One record of an event file, with a scalar as TensorFlow 2 writes it."""
    tensor = tensor_pb2.TensorProto(dtype=1, tensor_content=struct.pack("<f", value))
    summary = summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=tag, tensor=tensor)])
    body = event_pb2.Event(wall_time=at, step=step, summary=summary).SerializeToString()
    return struct.pack("<QI", len(body), 0) + body + bytes(4)


EVENTS = "runs/events.out.tfevents.1"


def test_a_csv_is_followed_as_it_grows_and_as_it_is_written_anew(trial):
    run = trial("val_loss")
    run.write("logs/metrics.csv", "epoch,train_loss\n0,0.9\n")
    rows = "epoch,train_loss,val_loss\n0,0.9,\n0,,0.8\n1,0.7,\n1,,0.6\n"
    assert run.write("logs/metrics.csv", rows, "w") == [0.8, 0.6]
    assert run.write("logs/metrics.csv", "2,,0.") == [0.8, 0.6]
    assert run.write("logs/metrics.csv", "5\n") == [0.8, 0.6, 0.5]
    run.write("logs/metrics.csv", rows[:30], "w")
    run.write("logs/metrics.csv", f"{rows}2,,0.5\n3,,0.4", "w")
    assert (run.end(), run.kind) == ([0.8, 0.6, 0.5, 0.4], "files")
    assert run.readings[1].metrics == {"epoch": 1, "train_loss": 0.7, "val_loss": 0.6}
    assert run.readings[-1].at.time == (run.work / "logs/metrics.csv").stat().st_mtime


def test_a_csv_whose_earlier_rows_are_edited_repeats_none_of_them(trial):
    run = trial("val_loss")
    run.write("log.csv", "epoch,val_loss,is_best,waited\n0,0.8,False,0\n1,0.6,True,0\n")
    rows = "0,0.8,False,0.0\n1,0.6,False,0.0\n2,0.5,True,\n"
    run.write("log.csv", f"epoch,val_loss,is_best,waited\n{rows}", "w")
    assert run.end() == [0.8, 0.6, 0.5]


def test_a_csv_that_gains_a_column_repeats_none_of_its_rows(trial):
    run = trial("val_loss")
    run.write("metrics.csv", "epoch,val_loss\n0,0.8\n1,0.6\n2,0.5\n")
    run.write("metrics.csv", "epoch,test_loss,val_loss\n0,,0.8\n1,,0.6\n2,,0.5\n3,0.7,\n", "w")
    assert run.end() == [0.8, 0.6, 0.5]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeff   epoch,   val acc\r\n   1,   0.5\r\n\r\n   2,   7.5e-1\r\n"),
        ("a.csv", "A run\nepoch;val acc\n1;0,5\nepoch;val acc\n2;0,75\n"),
        ("a.csv", 'note,val acc\n"a,\nb",0.5\nc,"0.75"\n'),
        ("a.csv", "epoch,phase,acc\n1,train,9\n1,val,0.5\n2,train,9\n2,val,0.75\n"),
        ("a.txt", "{'val acc': 0.5}\n{\"val acc\": 0.75,}\n"),
        ("a.csv", 'epoch,val acc\n1,"tensor(0.5, device=\'cuda:0\')"\n2,np.float32(0.75)\n'),
        ("a.csv", "A run,\n,\nepoch,val acc\n1,0.5\n2,0.75\n"),
        ("a.tsv", "epoch\tval acc\n1\t0.5\n2\t0.75\n"),
        ("log.txt", 'started\n{"val acc": 0.5}\n{"cut": \n{"val acc": "0.75"}'),
        ("a.jsonl", '{"val acc": 9, "lr": 1}\n{"epoch": 1, "val acc": 0.5}\n{"epoch": 2, "val acc": 0.75}\n'),
    ],
)  # fmt: skip
def test_the_forms_of_a_file(trial, name, text):
    run = trial("val acc")
    run.write(name, text)
    assert run.end() == [0.5, 0.75]


def test_a_row_that_outgrows_its_header_is_refused(trial):
    with pytest.raises(Unreadable, match="3 cells under a header of 2"):
        trial("acc").write("log.csv", "epoch,acc\n1,0,5\n")


def test_what_was_there_before_is_never_read(trial, tmp_path):
    work, elsewhere = tmp_path / "a/work", tmp_path / "shared"
    for folder in (work, elsewhere):
        folder.mkdir(parents=True)
    (work / "link").symlink_to(elsewhere)
    for name in ("old.csv", "results.csv"):
        (work / name).write_text("epoch,acc\n1,9\n2,9\n")
    (work / "events.out.tfevents.0").write_bytes(event("acc", 9, 1) + event("acc", 9, 2))
    run = trial("acc", folder=work.parent)
    run.write("link/other_trial.csv", "epoch,acc\n1,8\n2,8\n")
    run.write("results.csv", "3,0.5\n4,0.6\n")
    assert run.end() == [0.5, 0.6]


def test_an_old_file_that_is_written_again_just_as_it_was_is_read(trial, tmp_path):
    (tmp_path / "a/work").mkdir(parents=True)
    (file := tmp_path / "a/work/log.csv").write_text("acc\n1\n2\n")
    os.utime(file, (0, 0))
    run = trial("acc", folder=tmp_path / "a")
    run.write("log.csv", "acc\n1\n2\n", "w")
    assert run.end() == [1, 2]


def test_a_glob_picks_among_files(trial):
    for keys, expected in (({"metric_from": "out/**/val*.log"}, [3, 4]), ({}, None)):
        run = trial("acc", **keys)
        run.print("acc: 0.1\n")
        if expected:
            run.write("out/train.log", "epoch,acc\n1,1\n2,2\n")
            run.write("out/val_1.log", "epoch,acc\n1,3\n2,4\n")
            assert run.end() == expected
            continue
        with pytest.raises(Unreadable, match=r"metric: train acc\n.*\n.*metric: val acc"):
            for epoch in (1, 2):
                (run.work / "train.csv").write_text("epoch,acc\n1,1\n2,2\n"[: 10 + 4 * epoch])
                run.write("val.csv", "epoch,acc\n1,3\n2,4\n"[: 10 + 4 * epoch], "w")


def test_events_of_a_real_writer(trial):
    run = trial("val/loss")
    with SummaryWriter(str(run.files)) as writer:
        for step, loss in enumerate((0.9, 0.4, 0.7)):
            writer.add_text("note", "hello", step)
            writer.add_scalar("val/loss", loss, step, walltime=100 + step)
            writer.add_scalar("val/acc", step, step, walltime=100 + step)
    assert (run.end(), run.kind) == ([0.9, 0.4, 0.7], "tensorboard")
    assert [(r.at.time, r.metrics["val/acc"]) for r in run.readings] == [
        (100, 0),
        (101, 1),
        (102, 2),
    ]


@pytest.mark.parametrize("is_heard", [True, False], ids=["through the hook", "from its files"])
def test_a_second_writer_a_purge_and_values_with_no_step(trial, is_heard):
    script = """from tensorboardX import SummaryWriter
ranks = [SummaryWriter("runs", filename_suffix=f".{rank}") for rank in range(2)]
for step, value in enumerate((0.5, 0.6, 0.1)):
    for rank, writer in enumerate(ranks):
        writer.add_scalar("acc", value + rank, step)
for value in (0.5, 0.6, 0.6, 0.5):
    ranks[0].add_scalar("unnumbered", value)
ranks.append(SummaryWriter("runs", filename_suffix=".2", purge_step=2))
for step, value in ((2, 0.7), (3, 0.8)):
    ranks[2].add_scalar("acc", value, step)
for writer in ranks:
    writer.close()
"""
    runs = trial("acc"), trial("unnumbered")
    for run in runs:
        with chdir(run.work):
            run.run(script) if is_heard else (exec(script, {}), run.end())
    assert [run.values for run in runs] == [[0.5, 0.6, 0.7, 0.8], [0.5, 0.6, 0.6, 0.5]]


@pytest.mark.parametrize(
    ("rows", "steps", "expected"),
    [
        ("epoch,loss\n0,0.3\n1,\n2,\n", 3, "0.3 nan"),
        ('{"epoch": 0, "loss": 0.3}\n{"epoch": 1, "loss": null}\n', 3, "0.3 nan"),
        ("epoch,loss\n0,0.3\n1,\n", 1, "0.3"),  # it has made all of its steps
        ("epoch,loss\n0,\n1,0.3\n2,\n", 3, "0.3"),  # it scores every other epoch
        ("epoch,other,loss\n0,,0.3\n0,9,\n", 3, "0.3"),  # that row is of other numbers
    ],
)
def test_a_blank_where_the_metric_stood_is_divergence(trial, rows, steps, expected):
    run = trial("loss", steps)
    run.write("log.csv", rows)
    assert " ".join(map(str, run.end())) == expected


def test_a_tag_in_two_runs_is_refused_and_the_run_picks_one(trial):
    def write(run):
        for name, value in (("train", 1), ("validation", 2)):
            (run.work / name).mkdir()
            events = b"".join(event("epoch_loss", value, step) for step in range(2))
            (run.work / name / "events.out.tfevents.1.v2").write_bytes(events)
        return run.end()

    with pytest.raises(Unreadable, match="metric: validation epoch_loss"):
        write(trial("epoch_loss"))
    assert write(trial("validation epoch_loss")) == [2, 2]


def test_the_source_whose_count_fits_wins_and_later_trials_keep_to_it(trial):
    def train(run, prints=True):
        for epoch in range(3):
            for batch in range(5):
                run.write(EVENTS, event("loss", 7, 5 * epoch + batch, at=2e9), "ab")
            run.print(f"loss: 0.{9 - epoch}\n" if prints else "")
        run.write("final.csv", "loss\n0.1\n")
        return run.end()

    first = trial("loss", steps=3)
    assert (train(first), first.kind) == ([0.9, 0.8, 0.7], "stdout")
    assert train(trial("loss", steps=3, source=first.reader.source), prints=False) == []
    assert train(trial("loss", steps=15)) == [7] * 15
    assert train(trial("loss", steps=3, metric_from="tensorboard"))[:3] == [7] * 3


def test_a_file_beats_the_output_and_settles_an_ambiguous_name(trial):
    run = trial("acc", steps=2)
    run.write("log.jsonl", '{"acc": 0.512}\n{"acc": 0.634}\n')
    run.feed("train acc 0.9\nval acc 0.51\ntrain acc 1\nval acc 0.63\n")
    assert run.end() == [0.512, 0.634]


def test_a_file_that_is_written_only_at_the_end_gives_way_to_the_output(trial):
    run = trial("acc", steps=2)
    run.feed("acc 0.51\n", time.time() - 60)
    run.feed("acc 0.63\n", time.time())
    (run.work / "history.csv").write_text("acc\n0.512\n0.634\n")
    assert run.end() == [0.51, 0.63]


def test_other_metrics_join_their_own_report_from_any_source(trial):
    limits = {name: {"max": 1} for name in ("val loss", "params", "latency")}
    first = trial("acc", steps=3, constraints=limits)
    for run in (first, None):
        run = run or trial("acc", steps=3, source=first.reader.source, constraints=limits)
        run.print("params: 7\n")
        for epoch in (1, 2, 3):
            for line in (f"train loss 9\nepoch {epoch} acc 0.{epoch}", f"val loss {epoch}"):
                run.print(f"{line}\n")
        run.write("speed.csv", "latency\n4\n")
        run.end()
        *reports, late = (reading.metrics for reading in run.readings)
        assert reports == [{"acc": e / 10, "val loss": e, "params": 7} for e in (1, 2, 3)]
        assert late == {"latency": 4}
    with pytest.raises(Unreadable, match="'loss' is given both for train and for val"):
        trial("acc", constraints={"loss": {"max": 1}}).print("train loss 1 val loss 2\n")


MLFLOW = """import mlflow
mlflow.set_tracking_uri("sqlite:///own.db")
mlflow.set_experiment("mine")
mlflow.start_run()
mlflow.log_param("lr", 0.1)
for epoch, loss in enumerate((0.9, 0.5, 0.5)):
    mlflow.log_metric("loss", loss, synchronous=False)
    mlflow.log_metrics({"acc": epoch / 10})
    print("epoch", epoch, "error:", loss)
mlflow.initialize_logged_model("net")
mlflow.log_text("weights", "model/w.txt")
client = mlflow.MlflowClient("file:./mlruns")
client.log_metric(mlflow.active_run().info.run_id, "latency", 3)
"""


def test_mlflow_calls_reach_the_trial_whatever_store_they_name(trial):
    run = trial("loss", steps=3)
    assert (run.run(MLFLOW, MLFLOW_RUN_ID="another"), run.kind) == ([0.9, 0.5, 0.5], "mlflow")
    assert [reading.metrics["acc"] for reading in run.readings[:3]] == [0, 0.1, 0.2]
    assert run.readings[-1].metrics["latency"] == 3
    assert (run.files / "model/w.txt").read_text() == "weights"
    assert [path.name for path in run.work.iterdir()] == ["train.py"]


@pytest.mark.usefixtures("without_wandb")
def test_a_call_counts_again_only_at_a_new_step(trial):
    calls = [(0.5, None), (0.5, 1), (0.7, 2), (0.5, 2)]
    script = f"import wandb\nfor loss, step in {calls}: wandb.log({{'loss': loss}}, step)"
    assert trial("loss", wandb=True).run(script) == [0.5, 0.5, 0.7]


@pytest.mark.usefixtures("without_wandb")
def test_calls_join_the_reports_of_another_source(trial):
    run = trial("loss", metric_from="stdout", wandb=True)
    run.run("import wandb; wandb.log({'loss': 9, 'lr': 0.1}); print('loss: 1')")
    assert [reading.metrics for reading in run.readings] == [{"loss": 1, "lr": 0.1}]


@pytest.mark.usefixtures("without_wandb")
def test_wandb_needs_no_key_and_its_summaries_are_metrics(trial):
    script = """import wandb
wandb.init()
wandb.define_metric("a*", summary="max,mean")
for acc in (0.5, 1, 0.75):
    wandb.log({"acc": acc})
"""
    assert trial("acc.max", wandb=True).run(script) == [0.5, 1, 1]
    assert trial("acc.mean", wandb=True).run(script) == [0.75]
    assert trial("acc", wandb=True).run(script, RANK="1") == []
    assert trial("acc", wandb=True).run("import wandb; wandb.log({'acc': '0.5'})") == [0.5]


@pytest.mark.parametrize("source", [None, "wandb"])
@pytest.mark.usefixtures("without_wandb")
def test_a_sweep_falls_back_on_its_summary_and_then_on_its_output(trial, source):
    start = "import wandb, importlib.metadata as m; m.version('wandb'); run = wandb.init(); print('loss: 3');"
    for rest, expected in (("", 3), ("run.summary['loss'] = 1; run.summary['loss'] = 2", 2)):
        assert trial("loss", source=source, wandb=True).run(start + rest) == [expected]


def test_an_installed_wandb_stays_at_work_outside_a_sweep(trial, tmp_path):
    (tmp_path / "wandb.py").write_text(
        "class Run:\n    def log(self, data, step=None): print('sent', len(data))\n"
        "def init(): return Run()\n"
    )
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['OWN'] = '4'")
    script = "import os, wandb; wandb.init(); wandb.log({'loss': int(os.environ['OWN'])})"
    assert trial("loss").run(script, PYTHONPATH=str(tmp_path)) == [4]
    assert trial("sent").run(script, PYTHONPATH=str(tmp_path)) == [1]


def test_the_decided_source_is_plain_text(trial):
    run = trial("loss")
    run.print("loss: 1\nloss: 2\n")
    assert json.loads(json.dumps(run.reader.source)).startswith("stdout\t")
    other = trial("acc", source=run.reader.source)
    other.print("loss: 1\nacc: 5\n")
    assert other.end() == [5]

"""One real study of a user's own trainable, through the command line, shared by all tests here.

Its first run is traced, watched in the Ray dashboard, and stopped with SIGTERM. Its second resumes,
and loses a worker on the way.
"""

import ipaddress
import json
import os
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

import raysearch
from raysearch._space.loading import load_space
from raysearch._study.results.study import read_study
from support import (
    RAYSEARCH,
    TOY,
    assert_unbroken,
    browser_page,
    cli,
    living,
    most_redone,
    steps_made,
    wait_for,
)

TUNE = [
    "tune",
    "project/line.yml",
    "--out",
    "my study é",
    "budget.trials=14",
    "resources.max_silence=1h",
]
TUNE += ["params.fault={choice: [none, raise], default: none}", "params.fault_at=3"]


@contextmanager
def traced(arguments, folder, name):
    """Run a command with every address that it or a child binds or calls written to NAME.trace."""
    assert shutil.which("strace") or not os.environ.get("CI"), "CI must install strace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=bind,connect",
        "-e",
        "signal=none",
    ]
    strace = [*strace, "-o", f"{name}.trace"] if shutil.which("strace") else []
    output = folder / f"{name}.txt"
    with output.open("w") as file:
        outer = psutil.Popen(
            [*strace, *RAYSEARCH, *arguments], cwd=folder, stdout=file, stderr=file
        )

    def printed(pattern):
        found = re.search(pattern, output.read_text())
        assert found or outer.poll() is None, output.read_text()
        return found

    def interrupt(number):
        (outer.children()[0] if strace else outer).send_signal(number)

    try:
        yield SimpleNamespace(printed=printed, interrupt=interrupt, output=output, process=outer)
    finally:
        if outer.poll() is None:
            for process in [*outer.children(recursive=True), outer]:
                process.kill()


def addresses(trace):
    if not trace.exists():
        pytest.skip("strace is not installed")
    found = re.findall(r'(bind|connect)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    parsed = {(call, ipaddress.ip_address(address)) for call, address in found}
    return {(call, getattr(ip, "ipv4_mapped", None) or ip) for call, ip in parsed}


def visit(page, url):
    """In a new tab: both UIs redirect at moments of their own, which would interrupt a `goto`."""
    tab = page.context.new_page()
    page.close()
    tab.goto(url, wait_until="commit")
    return tab


def read_dashboard(url, token):
    with browser_page() as page:
        page = visit(page, url)
        page.get_by_label("Authentication Token").last.fill(token)
        page.keyboard.press("Enter")
        page.get_by_text("Recent jobs").wait_for()
        # The task table shows ten rows in no fixed order, so read what it is filled from.
        tasks = page.request.get(f"{url}/api/v0/tasks?limit=10000").text()
        page = visit(page, f"{url}/#/cluster")
        page.get_by_text(re.compile(r"slot-\d trial-0000")).first.wait_for()
        return tasks + page.inner_text("body")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    project = Path(shutil.copytree(TOY, folder / "project"))
    run = SimpleNamespace(folder=folder, path=folder / TUNE[3])
    (project / "hold-8").touch()
    (project / "steps.log").touch()
    with traced(TUNE, folder, "first") as first:
        url, token = wait_for(lambda: first.printed(r"dashboard: (\S+) .*cat (\S+)\)")).groups()
        run.token = Path(token).read_text()
        wait_for(lambda: first.printed("^") and (project / "held").exists())
        run.during = json.loads(cli("show", run.path, "--json").stdout)
        try:
            run.dashboard = read_dashboard(url, run.token)
        except (Exception, pytest.skip.Exception) as error:
            run.dashboard = error
        run.children = first.process.children(recursive=True)
        (project / "slow").touch()
        first.interrupt(signal.SIGTERM)
        wait_for(lambda: first.printed("Stopping"))
        (project / "hold-8").unlink()
        run.first_status, run.first_output = first.process.wait(60), first.output.read_text()
    run.stopped = read_study(run.path)

    (project / "slow").rename(project / "die-17")
    run.second = cli(*TUNE, cwd=folder)
    assert run.second.returncode == 0, run.second.stdout + run.second.stderr
    run.made = steps_made(project)
    (project / "steps.log").unlink()
    run.study = read_study(run.path)
    run.client = MlflowClient(run.study.tracking_uri)
    return run


def test_show_works_during_a_study(run):
    assert run.during["trials"][0]["state"] == "running"


def test_the_dashboard_names_trials_and_slots(run):
    if isinstance(run.dashboard, BaseException):
        raise run.dashboard
    assert re.search(r"trial-\d+ on slot-\d", run.dashboard)
    assert re.search(r"ray::slot-\d trial-0000", run.dashboard)


def test_it_binds_and_calls_loopback_only(run):
    used = addresses(run.folder / "first.trace")
    assert {call for call, _ in used} == {"bind", "connect"}
    assert [(call, ip) for call, ip in used if not ip.is_loopback] == []


def test_the_token_is_nowhere_in_the_study(run):
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert not [path for path in files if run.token.encode() in path.read_bytes()]


def test_a_signal_saves_stops_everything_and_says_how_to_go_on(run):
    assert run.first_status == 130
    assert "The same command again resumes" in run.first_output
    stopped = run.stopped.records[0]
    assert stopped.state == "paused" and stopped.saved > stopped.step >= 8
    assert run.made[0][:17] == list(range(17))  # none twice, up to where a worker may die
    assert not living(run.children)


def test_the_same_command_finishes_the_budget(run):
    assert len(run.study.trials) == 14
    assert {t.state for t in run.study.trials} == {"complete", "pruned", "failed"}
    assert run.study.best.score < run.study.baseline.score
    assert "resumes from its last report" in run.second.stdout
    assert most_redone(run.made) == 2


def test_workers_stay_warm(run):
    workers = {
        m.value for t in run.study.trials for m in run.client.get_metric_history(t.run_id, "pid")
    }
    assert 2 <= len(workers) <= 5  # two in each run, and one replacement


def test_each_trial_equals_an_unbroken_run_in_a_fresh_worker(run):
    assert_unbroken(run.study, load_space(run.folder / "project/line.yml"), run.client)


def test_the_output_is_plain_and_ours(run):
    output = run.second.stdout
    assert run.second.stderr == ""
    assert output.startswith("Study: my study é\n")
    assert "\x1b" not in output
    assert not re.search(r"INFO|WARNING|pid=|raylet|evaluating", output + run.first_output)
    assert "ValueError: [bold]broken[/bold] on purpose" in output
    assert f"Winner: trial {run.study.best.number}" in output
    assert output.endswith("raysearch ui 'my study é'\n")
    assert re.search(
        r"^\[.+\] INFO: trial-0000 complete", (run.path / "raysearch.log").read_text(), re.M
    )


def test_what_a_class_prints_is_in_its_trials_output_once(run):
    """A trial that was resumed, or judged by its averaged weights, has evaluated more often."""
    lines_a_report = [
        (run.path / "trials" / trial.name / "output.txt").read_text().count("evaluating")
        / len(trial.reports)
        for trial in read_study(run.path).records
        if trial.parent is None and trial.reports
    ]
    assert 1 <= min(lines_a_report) < 2


def test_show_json(run):
    shown = json.loads(cli("show", "--json", cwd=run.folder).stdout)
    assert (shown["metric"], shown["mode"], shown["best"]) == ("loss", "min", run.study.best.number)
    keys = {"number", "state", "params", "score", "steps", "run_id", "checkpoint", "error"}
    assert all(keys <= trial.keys() for trial in shown["trials"])


def test_the_report_is_left_in_the_study_and_can_be_written_again(run, tmp_path):
    assert cli("report", run.path, "--to", tmp_path / "again.html").returncode == 0
    for report in (run.path / "report.html", tmp_path / "again.html"):
        assert f"<h1>Winner: trial {run.study.best.number}," in report.read_text()
        assert "still running" not in report.read_text()


def test_mlflow_has_a_child_for_each_trial(run):
    runs = {r.info.run_id: r for r in run.client.search_runs(["1"])}
    (parent,) = runs.keys() - {t.run_id for t in run.study.trials}
    assert runs[parent].info.status == "FINISHED"
    assert {a.path for a in run.client.list_artifacts(parent)} == {
        "space.yml",
        ".space.yml.copy",
        "packages.txt",
        "report.html",
        "source",
    }
    for trial in run.study.trials:
        child = runs[trial.run_id]
        assert child.data.tags["mlflow.parentRunId"] == parent
        assert child.data.tags["state"] == trial.state
        assert (
            child.info.status
            == {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}[trial.state]
        )
        assert {"loss", "train/loss", "lr", "odd _name_"} <= child.data.metrics.keys()
        assert ("schedule.power" in child.data.params) == (
            child.data.params["schedule.policy"] == "poly"
        )


def test_every_trials_checkpoint_comes_through_mlflow(run, tmp_path):
    for trial in run.study.trials:
        name = run.client.get_run(trial.run_id).data.tags["checkpoint"]
        (target := tmp_path / str(trial.number)).mkdir()
        weights = raysearch.load_checkpoint(
            run.client.download_artifacts(trial.run_id, name, target)
        )
        assert (weights["w"] - 1).square().item() == trial.score
        assert run.client.list_artifacts(trial.run_id, "pictures")
    assert all(path.is_relative_to(run.path / "trials") for path in run.path.rglob("*.safetensors"))


def test_it_keeps_the_users_source_with_its_neighbours(run):
    assert sorted(path.name for path in run.path.glob("setup/source/*/*")) == [
        "line.py",
        "noise.py",
    ]


def test_the_mlflow_ui_of_a_moved_study_in_a_browser(run, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "moved 50% [x]")
    best = read_study(moved).best
    best.pictures[0].rename(best.pictures[0].with_name("only_here.png"))
    with traced(["ui", moved], tmp_path, "ui") as ui, browser_page() as page:
        url = wait_for(lambda: ui.printed(r"MLflow UI: (\S+)\n"))[1]
        page = visit(page, url)
        url = url.rpartition("?")[0]
        page.get_by_text(f"trial-{best.number:04d} (winner").first.wait_for()
        page = visit(page, f"{url}/{best.run_id}")
        page.get_by_text("schedule.base_lr").first.wait_for()
        page = visit(page, f"{url}/{best.run_id}/artifacts/pictures/only_here.png")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 8)")
        ui.interrupt(signal.SIGINT)
        assert ui.process.wait(60) == 0
    assert [(call, ip) for call, ip in addresses(tmp_path / "ui.trace") if not ip.is_loopback] == []
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == [moved.name]


def test_an_export_is_logged_as_a_model_that_mlflow_opens(run, tmp_path, monkeypatch):
    study = shutil.copytree(run.path, tmp_path / "study")
    uri = re.search(r"In MLflow: (\S+)", cli("export", study, "--to", tmp_path / "model").stdout)[1]
    shutil.rmtree(tmp_path / "model")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", read_study(study).tracking_uri)
    weight = raysearch.load_checkpoint(run.study.best.checkpoint)["w"].item()
    for name in (uri, f"runs:/{run.study.best.run_id}/model"):
        assert mlflow.pyfunc.load_model(name).predict(np.array([2.0])) == 2 * weight


@pytest.mark.cluster
def test_train_runs_the_winner_for_longer(run):
    result = cli("train", run.path, "steps=40", "--out", "longer", cwd=run.folder)
    assert result.returncode == 0, result.stderr
    (trial,) = read_study(run.folder / "longer").trials
    assert (trial.params, trial.state, trial.steps) == (run.study.best.params, "complete", 40)

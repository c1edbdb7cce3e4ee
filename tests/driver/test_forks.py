"""Forks and recipes, through the real loop and real files."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import raysearch
from raysearch._api import _single_run
from raysearch._base.errors import InputError
from raysearch._driver import starter
from raysearch._export.export import write_export
from raysearch._launch import describe_study
from raysearch._ray.trainer import train_once
from raysearch._report.data import ReportData
from raysearch._report.spaces import Spaces
from raysearch._space.forks import varied_by_forks
from raysearch._space.loading import load_space
from raysearch._space.recipe import Stage
from raysearch._study.copies import write_twice
from raysearch._study.earlier.warm_start import read_earlier
from raysearch._study.folder import StudyFolder
from raysearch._study.results.study import StudyResults, read_study
from raysearch._study.trial import Report
from raysearch._terminal.summary import about_forks, print_study
from support import TOY, Killed, contents, drive, reports_of, runner_for, train_worker

FUNCTION = {
    "trainable": "forking.py:fit",
    "metric": "loss",
    "steps": 5,
    "budget": {"trainings": 5},
    "search": {"forkable": ["lr", "decay", "forgetting"]},
    "params": {
        "lr": {"loguniform": [0.01, 0.1]},
        "decay": {"loguniform": [0.01, 1]},
        "forgetting": {"uniform": [0.05, 0.5]},
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The toy's files, and a study of its class in `study`."""
    path = tmp_path_factory.mktemp("forks")
    shutil.copytree(TOY, path, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        drive(source="forking.yml")
        Path("out").rename("study")
    return path


@pytest.fixture
def study(folder, monkeypatch):
    monkeypatch.chdir(folder)
    shutil.rmtree("out", ignore_errors=True)
    found = read_study("study")
    assert found.best.recipe
    return found


def losses(record):
    return [(report.step, report.metrics["loss"]) for report in record.reports]


def outline(study):
    return [(r.parent, r.forked_at, r.params, r.state, losses(r)) for r in study.records]


def assert_replays(study, replay):
    assert losses(replay.records[0]) == losses(study.records[study.best.number])
    assert replay.best.checkpoint.read_bytes() == study.best.checkpoint.read_bytes()


def test_a_fork_pays_for_its_own_steps_and_holds_its_whole_curve(study):
    assert 100 < sum(t.steps - (t.forked_at or 0) for t in study.trials) <= 120
    for record in (r for r in study.records if r.parent is not None):
        shared = record.forked_at // 4
        assert losses(record)[:shared] == losses(study.records[record.parent])[:shared]
        assert sum(report.seconds > 0 for report in record.reports) == len(record.reports) - shared


def test_a_forks_values_really_apply_and_stay_inside_the_space(study):
    for record in (r for r in study.records if r.parent is not None):
        params, first = record.params, record.recipe[0].params
        schedule = raysearch.Schedule(**params["schedule"])
        for report in record.reports[record.forked_at // 4 :]:
            assert report.metrics["decay"] == params["weight_decay"]
            for step, rate in report.curves["lr"]:
                assert rate == schedule.lr(step, 20)
        assert 1e-3 <= schedule.base_lr <= 0.05
        assert min(params["weight_decay"], params["penalty"]) >= 0.01
        assert (params["start"], schedule.warmup) == (first["start"], 2)
        assert params["weight_decay"] != record.recipe[-2].params["weight_decay"]
    assert {t.params["schedule"]["policy"] for t in study.trials} == {"step", "poly", "cosine"}


def test_a_fork_with_unchanged_values_equals_its_parent_going_on(study):
    space, params = load_space("forking.yml"), study.trials[0].params
    whole = reports_of(runner_for(space), params, 20)
    for changed in ({}, {"penalty": (0.5, 0.25)}):  # the second takes the path of a real change
        forked = reports_of(
            runner_for(space), params, 20, start=8, checkpoint=whole[1].checkpoint, changed=changed
        )
        assert contents(forked[-1].checkpoint) == contents(whole[-1].checkpoint)


@pytest.mark.parametrize("source", ["study", "winner.yml", "model/space.yml"])
def test_a_replayed_recipe_equals_the_forked_winner(study, source):
    data = ReportData.read(study.path)
    Path("winner.yml").write_text(Spaces(data, data.winner).winner())
    if source.startswith("model"):
        write_export(study, study.best, Path("model"))
        assert json.loads(Path("model/export.json").read_text())["recipe"] == study.best.recipe
        assert raysearch.load_model("model").evaluate()["loss"] == study.best.score
    assert_replays(study, drive(source=_single_run(source, [])))


def test_a_plain_trainer_replays_the_recipe(study):
    with train_worker() as reported:
        train_once(raysearch.trainer("study").train_loop_config)
    replayed = [(metrics["step"], metrics["loss"]) for metrics, _ in reported]
    assert replayed == losses(study.records[study.best.number])


def test_a_recipe_stretches_to_another_length(study):
    (record,) = drive(source=_single_run("study", ["steps=55"])).records
    assert [stage.step for stage in record.recipe] == [
        stage["step"] * 55 // 20 for stage in study.best.recipe
    ]
    for report in record.reports:
        stage = [stage for stage in record.recipe if stage.step < report.step][-1]
        assert report.metrics["decay"] == stage.params["weight_decay"]


def test_confirmation_replays_the_recipe_on_fresh_seeds(study):
    confirmed = drive("budget.trainings=9", "search.confirm=1", source="forking.yml")
    assert any(run.recipe for run in confirmed.confirmations)
    for run in confirmed.confirmations:
        assert (run.state, run.recipe) == ("complete", confirmed.trials[run.confirms].recipe)
        assert run.score != confirmed.trials[run.confirms].score


@pytest.mark.parametrize("scheduler", ["branching", "pbt"])
def test_kills_during_forks_lose_nothing(study, scheduler):
    """Each fork is killed once its files are copied, and the study after every other report."""
    chosen, seen, fork = f"search.scheduler={scheduler}", set(), starter.fork
    unbroken = outline(drive(chosen, source="forking.yml"))
    shutil.rmtree("out")

    def dying(trial, *arguments):
        made = fork(trial, *arguments)
        if trial.number not in seen:
            seen.add(trial.number)
            raise Killed
        return made

    with mock.patch.object(starter, "fork", dying):
        while not (resumed := drive(chosen, source="forking.yml", reports=2)).notes["finished"]:
            pass
    assert len(seen) > 3
    assert outline(resumed) == unbroken


def test_a_fork_whose_checkpoint_is_damaged_replays_its_recipe(study):
    def damage(trial):
        if trial.number == study.best.number and not damaged:
            damaged.extend(StudyFolder(Path("out")).files(trial).resume_files())
            for file in damaged:
                file.unlink()

    damaged = []
    assert outline(drive(source="forking.yml", watcher=damage)) == outline(study)
    assert damaged


def test_a_larger_budget_extends_a_finished_study(study):
    shutil.copytree("study", "out")
    extended = drive("budget.trainings=10", source="forking.yml")
    assert 180 < sum(t.steps - (t.forked_at or 0) for t in extended.trials) <= 200
    assert any(t.state == "complete" and t.parent for t in extended.trials[len(study.trials) :])
    assert extended.best.score <= study.best.score


@pytest.mark.parametrize("stages", [1, 2])
def test_values_that_came_after_the_best_score_get_no_credit(study, stages, tmp_path):
    last = max(study.trials, key=lambda trial: len(trial.recipe))
    winner, recipe = study.records[last.number], last.recipe
    step = recipe[stages]["step"]
    best = Report(step=step, metrics={"loss": -1.0}, model=winner.reports[-1].model)
    records = [*study.records]
    records[winner.number] = study.manifest.objective.with_report(winner, best)
    peaked = StudyResults(StudyFolder(study.path), study.manifest, records, {})
    assert peaked.best.params == recipe[stages - 1]["params"] != last.params
    assert peaked.best.recipe == (recipe[:stages] if stages > 1 else [])
    assert f"date from step {step}, before its last fork" in " ".join(about_forks(peaked))
    write_export(peaked, peaked.best, tmp_path)
    assert (
        json.loads((tmp_path / "export.json").read_text()).get("recipe", []) == peaked.best.recipe
    )
    exported = load_space(tmp_path / "space.yml")
    assert exported.defaults["penalty"] == peaked.best.params["penalty"]
    assert len(exported.recipe) == len(peaked.best.recipe)


@pytest.mark.parametrize("scheduler", ["branching", "pbt", "halving"])
def test_no_model_that_a_study_holds_beats_its_winner(study, scheduler):
    states = set()
    for seed in range(4):
        shutil.rmtree("out", ignore_errors=True)
        keys = [f"search.seed={seed}", f"search.scheduler={scheduler}", "checkpoints.keep_trials=1"]
        found = drive("trainable=forking.py:Erratic", *keys, source="forking.yml")
        assert found.best.score == min(trial.score for trial in found.trials)
        assert [trial for trial in found.trials if trial.checkpoint] == [found.best]
        assert sum(t.steps - (t.forked_at or 0) for t in found.trials) <= 120
        states.add(found.best.state)
    assert "pruned" in states or scheduler != "branching"


def test_a_paused_leader_is_finished_if_the_budget_allows(study):
    for seed in range(3):
        shutil.rmtree("out", ignore_errors=True)
        keys = [f"search.seed={seed}", "search.scheduler=branching", "budget={trials: 12}"]
        found = drive("trainable=forking.py:Erratic", *keys, source="forking.yml")
        assert found.best.state == "complete"
        assert found.best.score == min(trial.score for trial in found.trials)


def test_the_plan_names_only_what_forks_will_change(study):
    assert varied_by_forks(load_space("forking.yml", ["params.penalty=0.1"])) == [
        "schedule",
        "weight_decay",
    ]


def test_what_is_not_the_recipe_says_so(study, capsys, caplog):
    print_study(study)
    printed = " ".join(capsys.readouterr().out.split())
    assert "replays that recipe. The best that never forked is trial" in printed
    data, first = ReportData.read(study.path), study.best.recipe[0]["params"]
    Path("narrowed.yml").write_text(narrowed := Spaces(data, data.winner).narrowed({}))
    assert "only its first" in narrowed
    assert load_space("narrowed.yml").defaults["penalty"] == first["penalty"]
    with caplog.at_level("INFO", "raysearch"):
        learning = load_space("forking.yml", ["search.learn_from=study"])
        earlier = read_earlier(learning, StudyFolder(Path("out")), notify=True)
    assert "is a recipe" in caplog.text
    assert earlier[0].params == first
    assert len(earlier) == sum(trial.parent is None for trial in study.trials)


def test_a_function_forks_with_new_values_though_it_loads_its_optimiser(study):
    forked = drive(source=FUNCTION)
    forks = [record for record in forked.records if record.parent is not None]
    assert len(forks) > 3
    for record in forks:
        params, last = record.params, record.reports[-1]
        assert last.metrics["rate"] == pytest.approx(params["lr"] * 0.9**last.step)
        assert last.metrics["decay"] == params["decay"]
        assert last.metrics["beta"] == 1 - params["forgetting"]
    assert outline(drive(source=FUNCTION)) == outline(forked)  # all of them still compete
    Path("out").rename("function")
    forked = read_study("function")
    assert forked.best.recipe
    assert_replays(forked, drive(source=_single_run("function", [])))


def test_auto_branches_only_where_trials_can_fork_and_a_study_keeps_its_scheduler(study):
    assert load_space("forking.yml").scheduler == "branching"
    for change in ("trainable=forking.py:Unforkable", "search.forkable=[]", "report_every=10"):
        assert load_space("forking.yml", [change]).scheduler == "halving"
    assert load_space(FUNCTION | {"search": {}}).scheduler == "halving"
    drive("budget.trainings=2", source="forking.yml")
    manifest = json.loads(Path("out/study.json").read_text())
    del manifest["scheduler"]  # as release 1 wrote it
    write_twice(Path("out/study.json"), json.dumps(manifest))
    assert describe_study(load_space("forking.yml"), "tune", "out")[1].scheduler == "halving"
    assert not any(trial.recipe for trial in drive(source="forking.yml").trials)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainable=forking.py:Unforkable"], "Name those that may in the class's `forkable`"),
        (["search.early_stopping=false"], "Remove search.early_stopping"),
        (["constraints={rate: {max: 1}}"], "ranks by one number"),
        (["search.min_steps=19"], "no report to fork at"),
        (["search.forkable=[penalti]"], "no parameter 'penalti'. Did you mean 'penalty'"),
        (["search.scheduler=branchin"], "Did you mean 'branching'"),
        (["recipe=[{at: 0.5, params: {penalty: 1}}]"], "a recipe describes one training"),
    ],
)
def test_what_cannot_fork_is_refused_with_the_reason(study, overrides, message):
    with pytest.raises(InputError, match=message):
        load_space("forking.yml", ["search.scheduler=branching", *overrides])


def test_a_written_recipe_is_checked_and_sorted(study):
    def recipe(*changes):
        keys = {"trainable": "forking.py:Fit", "steps": 10, "params": {"penalty": 1}}
        return load_space(keys | {"recipe": list(changes)}).recipe

    late, early = {"at": 0.8, "params": {"penalty": None}}, {"at": 0.3, "params": {"start": 2}}
    stages = recipe(late, early)
    assert [stage.step for stage in stages] == [0, 3, 8]
    assert stages[1] == Stage(3, stages[0].params | {"start": 2})
    assert "penalty" not in stages[2].params
    with pytest.raises(InputError, match="Did you mean 'penalty'"):
        recipe({"at": 0.5, "params": {"penalti": 2}})

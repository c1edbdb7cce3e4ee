"""A study survives damage to any one of its files, and never hands over a damaged model."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest

import raysearch
from raysearch import Study
from raysearch._api import _continued_run
from raysearch._study import requests
from raysearch._study.folder import StudyFolder
from raysearch._study.origin import first_trial
from raysearch._study.results.study import read_study
from scripts import exported
from support import drive, driver_of, own_metrics

pytestmark = pytest.mark.usefixtures("toy")


def flipped(content, rng):
    """Flip one bit, if possible of a decimal, which leaves JSON and YAML well formed."""
    content = bytearray(content)
    if digits := [found.start() for found in re.finditer(rb"(?<=\.)[0-9]", content)]:
        content[rng.choice(digits)] ^= 1
    else:
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return content


def scrambled(content, rng):
    content = bytearray(content)
    for place in rng.sample(range(len(content)), 1 + len(content) // 300):
        content[place] ^= 1 << rng.randrange(5)
    return content


DAMAGE = {
    "deleted": None,
    "cut in half": lambda content, rng: content[: len(content) // 2],
    "zeroed": lambda content, rng: bytes(len(content)),
    "one digit": flipped,
    "scrambled": scrambled,
}


def each_damage(files):
    """Put `out` back as it is now, damage one file in one way, and yield the two."""
    rng = random.Random(0)
    shutil.copytree("out", sound := "aside/sound")
    for file in files:
        for name, damage in DAMAGE.items():
            shutil.rmtree("out")
            shutil.copytree(sound, "out")
            content = file.read_bytes()
            file.unlink()
            if damage:
                file.write_bytes(damage(content, rng))
            yield file, name
    shutil.rmtree(sound)


def one_of_each_kind(first):
    """Return one file of each kind in the study, and that of the trial `first` if it has one."""
    files = sorted(path for path in Path("out").rglob("*") if path.is_file())
    files.sort(key=lambda path: f"trial-{first:04d}" in path.parts)
    return {re.sub(r"\d+", "", str(f)): f for f in files if f.stat().st_size}.values()


def outcome(study):
    runs = study.trials + study.confirmations
    rows = [(t.params, t.state, t.steps, own_metrics(t), t.competes) for t in runs]
    return study.best and study.best.number, rows


def test_a_stopped_study_opens_and_resumes_to_the_same_winner():
    study = ("steps=4", "budget.trials=3", "search.early_stopping=false")
    before = read_study(drive(*study, reports=5).path)
    shutil.copytree("out", "stopped")
    whole = drive(*study)
    shutil.rmtree("out")
    Path("stopped").rename("out")
    for case in each_damage(one_of_each_kind(first=2)):
        opened = read_study(None)
        assert (opened.path, outcome(opened)) == (before.path, outcome(before)), case
        assert len(Study(opened).to_optuna().trials) == 3, case
        assert outcome(drive(*study)) == outcome(whole), case
        assert outcome(read_study("out")) == outcome(whole), case


def test_a_finished_study_keeps_its_verdict_and_exports_its_winner_or_nothing():
    study = drive("steps=2", "budget.trials=4", "search.confirm=2")
    assert study.to_dict()["verdict"]
    refused = set()
    for file, damage in each_damage(one_of_each_kind(first=study.best.number)):
        opened = read_study("out")
        assert outcome(opened) == outcome(study), (file, damage)
        assert opened.to_dict()["verdict"] == study.to_dict()["verdict"]
        try:
            assert raysearch.load_model("out").evaluate()["loss"] == study.best.score
        except raysearch.InputError:
            refused.add((file.resolve(), damage))
    needed = [study.best.checkpoint, *study.path.glob("setup/source/*/*.py")]
    assert refused == {(file, damage) for file in needed for damage in DAMAGE}


def test_a_resume_mends_the_damage_so_that_the_other_copy_can_be_lost_next():
    study = ("steps=2", "budget.trials=1")
    before = drive(*study)
    copies = list(Path("out").rglob(".*.copy"))
    originals = [copy.with_name(copy.stem[1:]) for copy in copies]
    assert len(copies) == 5
    for files in ([*originals, *Path("out/setup/source").rglob("*.py")], copies, originals):
        for file in files:
            file.write_bytes(file.read_bytes()[:50])
        assert drive(*study).trials == before.trials
    assert raysearch.load_model("out").evaluate()["loss"] == before.best.score
    assert json.loads(Path("out/study.json").read_text())["name"] == "line"


@pytest.mark.parametrize("key", ["step", "params", "state", "reports", "metrics", "competes"])
def test_a_line_of_format_2_with_a_damaged_key_loses_only_itself(key):
    before = drive("steps=6", "budget.trials=1").best
    record = Path("out/trials/trial-0000/record.jsonl")
    record.with_name(".record.jsonl.copy").unlink()
    lines = re.sub(r'"crc32": "\w+", ', "", record.read_text()).split("\n")
    lines[2] = lines[2].replace(f'"{key}"', f'"{key[:-1]}_"')
    record.write_text("\n".join(lines))
    after = read_study("out")
    assert [report.step for report in after.records[0].reports] == [4, 6]
    assert (after.best.state, after.best.score) == (before.state, before.score)


def test_a_damaged_request_is_dropped_with_a_warning(caplog):
    study = ("steps=2", "budget.trials=1")
    drive(*study)
    requests.post(StudyFolder(Path("out")), "budget", {"trials": 2}, id="more")
    for file, damage in each_damage([Path("out/requests/more.json")]):
        caplog.clear()
        assert len(drive(*study).trials) == 1
        assert ("was damaged" in caplog.text, file.exists()) == (damage != "deleted", False)


OWN = """import pathlib, sys, raysearch
def fit(model, epochs):
    first = int(pathlib.Path(model).read_text().split()[0]) if model else 0
    print("it starts after", first, "epochs")
    for epoch in range(first + 1, epochs + 1):
        pathlib.Path("model.pt").write_text(f"{epoch} epochs made the weight 0.12345")
        yield 1 / epoch
def train(config):
    for loss in fit(raysearch.get_checkpoint(), config["epochs"]):
        raysearch.report({"loss": loss}, checkpoint=pathlib.Path("model.pt"))
if __name__ == "__main__":
    for loss in fit(sys.argv[2:] and sys.argv[2], int(sys.argv[1])):
        print("loss:", loss, flush=True)
"""
FUNCTION = {"trainable": "own.py:train", "params": {"epochs": "${steps}"}}
PROGRAM = {"command": ["python", "own.py", "${steps}"], "resume": ["${checkpoint}"]}


def own_space(keys, steps):
    Path("own.py").write_text(OWN)
    return keys | {"steps": steps, "budget": {"trials": 1}}


@pytest.mark.parametrize("keys", [FUNCTION, PROGRAM])
def test_a_damaged_model_of_ones_own_code_is_neither_exported_nor_continued(keys):
    study = drive(source=own_space(keys, 1))
    assert Path("model", exported(study)["model"]).read_text().startswith("1 epochs")
    (model,) = study.path.glob("trials/*/checkpoints/**/model.pt")
    for _ in each_damage([model]):
        with pytest.raises(raysearch.InputError, match="is damaged"):
            exported(read_study("out"), to="damaged")
        with pytest.raises(raysearch.InputError, match=r"is damaged|has no saved model"):
            _continued_run("out", ())
    assert not Path("damaged").exists()


def test_a_function_resumes_from_the_model_before_a_damaged_one():
    space = own_space(FUNCTION, 3)
    drive(source=space, reports=2)
    for case in each_damage([Path("out/trials/trial-0000/checkpoints/step_000002/model.pt")]):
        assert drive(source=space).best.score == 1 / 3
        output = Path("out/trials/trial-0000/output.txt").read_text()
        assert re.findall(r"starts after (\d)", output) == ["0", "1"], case


def test_a_run_from_another_studys_model_does_not_start_without_it():
    drive(source=own_space(FUNCTION, 1))
    space, origin = _continued_run(Path("out").rename("first").name, ())
    store = driver_of(source=space).store
    store.save(trial := first_trial(origin, 0, space, store.folder, ""))
    assert store.rewind(trial)[1].weights.name == "weights"
    for _ in each_damage([Path("out/trials/trial-0000/origin/weights/model.pt")]):
        with pytest.raises(raysearch.InputError, match=r"started from.*is damaged"):
            store.rewind(trial)

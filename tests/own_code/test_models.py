"""A program's score is that of the model that its export holds, and it can pause."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import exported, write
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

SCRIPT = """
import json, os, sys, time
plan = json.load(open("plans.json"))[int(sys.argv[1])]

def save(epoch):
    path = plan["path"].format(epoch)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path + ".tmp" if plan["renames"] else path, "w") as file:
        print("loss", end=" ", file=file, flush=True)
        time.sleep(0.02)
        print(plan["losses"][epoch], file=file)
    if plan["renames"]:
        os.replace(path + ".tmp", path)
    print(plan["losses"][epoch], file=open("saved.log", "a"))

for epoch, loss in enumerate(plan["losses"]):
    if epoch in plan["saves"] and plan["saves_first"]:
        save(epoch)
    print(f"epoch {epoch} loss: {loss}", flush=True)
    if epoch in plan["saves"] and not plan["saves_first"]:
        save(epoch)
sys.exit(plan["crashes"])
"""
PATHS = [
    "checkpoints/best.pt",
    "model.pth",
    "runs/epoch_{}.ckpt",
    "checkpoint-{}/model.safetensors",
]


def plans_for(seed, count):
    rng, plans = random.Random(seed), []
    for _ in range(count):
        losses = rng.sample(range(1000), rng.choice([1, 2, 3, 4, 4]))
        improves = [e for e, loss in enumerate(losses) if loss == min(losses[: e + 1])]
        plan = {"losses": losses, "path": rng.choice(PATHS), "crashes": int(rng.random() < 0.15)}
        plan["saves"] = rng.choice([improves, [len(losses) - 1], [*range(len(losses))]])
        plans.append(plan | {key: rng.random() < 0.5 for key in ("saves_first", "renames")})
    return plans


def write_plans(plans, early_stopping):
    Path("plans.json").write_text(json.dumps(plans))
    Path("train.py").write_text(SCRIPT)
    Path("checkpoints").mkdir()
    Path("checkpoints/best.pt").write_text("loss -1")
    keys = f"steps: 4\nsearch: {{sampler: grid, early_stopping: {early_stopping}}}\n"
    keys += f"params: {{x: {{randint: [0, {len(plans) - 1}]}}}}"
    return write("", keys, "[python, train.py, '${params.x}']")


def check_against_lone_runs(study, plans):
    folders = [Path(f"alone/{index}") for index in range(len(plans))]
    runs = []
    for index, folder in enumerate(folders):
        folder.mkdir(parents=True)
        (folder / "plans.json").write_text(json.dumps(plans))
        words = [sys.executable, "-S", "../../train.py", str(index)]
        runs.append(subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True))
    printed = [run.communicate()[0] for run in runs]

    assert len(study.trials) == len(plans)
    for trial in study.trials:
        index = trial.params["x"]
        log, losses = folders[index] / "saved.log", printed[index].split()[3::4]
        best = min(map(float, log.read_text().split() if log.exists() else losses))
        facts = exported(study, trial.number, f"exports/{index}")
        if trial.state == "pruned":  # it ran less than the lone run
            best = trial.score
        elif runs[index].returncode:
            assert trial.state == "failed"
            continue
        else:
            assert (trial.state, trial.score) == ("complete", best), plans[index]
            assert bool(facts["model"]) == log.exists()
        if facts["model"]:
            assert Path(f"exports/{index}", facts["model"]).read_text() == f"loss {best:.0f}\n"
            assert float(losses[facts["step"] - 1]) == best
    assert Path("checkpoints/best.pt").read_text() == "loss -1"


@pytest.mark.parametrize(("seed", "early_stopping"), [(0, False), (1, True)])
def test_each_score_is_that_of_the_script_alone_and_of_the_exported_model(seed, early_stopping):
    plans = plans_for(seed, 7)
    check_against_lone_runs(drive(source=write_plans(plans, early_stopping), slots=3), plans)


PRINTS = 'for loss in 5 1 3 4; do echo "loss: $loss"; done; '
SLOWLY = 'for loss in 5 1 3 4; do sleep 0.3; echo "loss: $loss"; done; '


@pytest.mark.parametrize(
    ("script", "keys", "expected"),
    [
        (PRINTS + "echo 4 > model.pt", "", (4, 4, False)),
        (SLOWLY + "echo 4 > $2/model.pt", "", (4, 4, False)),
        (SLOWLY + "echo 1 > model.pt", "search: {score: best}", (1, 2, False)),
        (PRINTS + "echo loss: 4; sleep 0.3; echo 4 > model.txt", "", (4, 4, False)),
        (PRINTS + "echo loss: 1; sleep 0.3; echo 4 > model.pt", "", (4, 4, False)),
        (PRINTS + "sleep 0.3; echo loss: 6; echo 6 > model.pt", "", (6, 5, False)),
    ],
    ids=["at once", "at its end", "restored", "repeat", "summary", "one more"],
)
def test_the_end_of_a_program(script, keys, expected):
    study = drive(
        source=write(script, f"steps: 4\nbudget: {{trials: 1}}\nparams: {{x: 1}}\n{keys}")
    )
    facts = exported(study)
    assert (facts["score"], facts["step"], facts["cut_short"]) == expected
    assert float(Path("model", facts["model"]).read_text()) == facts["score"]


RESUMES = """
x=$1; first=1; [ "$3" = --from ] && first=$(($(cat "$4"/model.pt "$4"/optimizer.pt | sort -u) + 1))
for epoch in $(seq $first 4); do
    sleep 0.3; echo "$x $epoch" >> common/epochs; echo $epoch >> log.txt
    echo "loss: $x.$((9 - epoch))"
    rm -rf ckpt-*; mkdir ckpt-$epoch; echo $epoch > ckpt-$epoch/model.pt
    sleep 0.03; echo $epoch > ckpt-$epoch/optimizer.pt
done
"""
RESUME_KEYS = """
steps: 4
shares: [common]
resume: [--from, '${checkpoint}']
checkpoint: ckpt-*
params: {x: {randint: [1, 9], default: 5}}
"""


def test_a_program_pauses_at_a_rung_and_resumes_through_its_flag():
    keys = "budget: {trials: 4}\nsearch: {try_first: [{x: 8}, {x: 9}, {x: 2}]}"
    study = drive(source=write(RESUMES, RESUME_KEYS + keys))
    made = Path("common/epochs").read_text().splitlines()
    # On a busy machine, a program may get into the epoch after its pause before it is stopped.
    epochs = {x: "".join(line[2] for line in made if line[0] == x) for x in "29"}
    assert epochs["2"] in ("1234", "12334") and epochs["9"] in ("12", "123")
    assert (study.path / "trials/trial-0003/output.txt").read_text().count("--from") == 1
    facts = exported(study)
    assert (facts["score"], facts["model"]) == (2.5, "files/ckpt-4/model.pt")
    assert Path("model/files/log.txt").read_text().split() == [*"1234"]


def test_a_program_resumes_after_an_interruption():
    source = write(RESUMES, RESUME_KEYS + "budget: {trials: 1}")
    drive(source=source, reports=3)
    study = drive(source=source)
    assert (study.best.score, study.best.steps) == (5.5, 4)
    assert Path("common/epochs").read_text().count("5 1") == 1

"""Programs that make no optimiser update: their models are paired with reports by order alone."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest

import raysearch
from raysearch._terminal.outcome import print_outcome
from raysearch._worker.clock import Moment
from raysearch._worker.saves.kinds import Kind, kind_of
from raysearch._worker.saves.pairing import Scored, by_number
from raysearch._worker.saves.save import ModelFiles, Save
from scripts import exported, write
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

PLAY = """
import json, os, pickle, sys
def save(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write(text)
for word in sys.argv[1].split():
    name, _, text = word.rpartition("=")
    if ">" in word:
        os.replace(*word.split(">"))
    elif word.endswith("!"):
        os.system(f"echo new > {word[:-1]}")
    elif word.endswith("?"):
        open(word[:-1]).read()
    elif name.endswith(".pkl"):
        pickle.dump([text] * (1 if "history" in name else 500), open(name, "wb"))
    elif name:
        save(name, text)
    else:
        print("loss:", text)
"""


def played(words, keys="", python="python"):
    """A number is reported, `name=text` is saved, `a>b` is moved, and `name?` is read."""
    Path("play.py").write_text(PLAY)
    keys = f"budget: {{trials: 1}}\nparams: {{x: 1}}\n{keys}"
    return drive(source=write("", keys, f"[{python}, play.py, '{words}', '${{no_args}}']"))


ORDERS = {
    "before": ("m=a 5 m=b 1 m=c 3", 1, "b"),
    "after": ("5 m=a 1 m=b 3 m=c", 1, "b"),
    "often, and one report": ("m=a m=b m=c 3", 3, "c"),
    "within epochs too": ("m=a 5 m=x m=b 1 m=y m=c 3", 1, "b"),
    "from the second epoch on": ("5 m=b 1 m=c 3 m=d 4", 1, "b"),
    "after, when better": ("5 m=a 1 m=b 3 4", 1, "b"),
    "before, when better": ("m=a 5 m=b 1 3 4", 1, "b"),
    "only at the end": ("5 1 3 resnet50.h5=c", 3, "c"),
    "before, and a last copy": ("m=a 5 m=b 1 m=c 3 final=c", 1, "b"),
    "settings first": ("args.json=x 5 m=a 1 m=b 3 m=c", 1, "b"),
    "a pointer": ("e1=a latest=e1 5 e2=b latest=e2 1 e3=c latest=e3 3", 1, "b"),
    "a temporary file": ("5 t=a t>m 1 t=b t>m 3 t=c t>m", 1, "b"),
    "a temporary folder": ("5 t/m=a t>c1 1 t/m=b t>c2 3 t/m=c t>c3", 1, "b"),
    "the best loaded back": ("5 m=a 1 m=b 3 4 m? final=b", 1, "b"),
    "untrained weights first": ("m=x 5 m=a 1 m=b 3 m=c", 3, "c"),
}


@pytest.mark.parametrize("name", ORDERS)
def test_the_export_holds_the_model_of_its_score(name):
    words, score, content = ORDERS[name]
    facts = exported(played(words, f"steps: {sum(word.isdigit() for word in words.split())}"))
    assert (facts["score"], Path("model", facts["model"]).read_text()) == (score, content)
    assert (facts["certain"], facts["warnings"]) == (True, [])


def test_a_history_that_is_saved_at_each_epoch_is_not_taken_for_the_model():
    facts = exported(played("5 history.pkl=a 1 history.pkl=b 3 history.pkl=c g.pkl=c", "steps: 3"))
    assert (facts["score"], facts["model"]) == (3, "files/g.pkl")


def test_checkpoint_names_the_model_with_no_resume():
    facts = exported(played("5 n=a 1 n=b 3 n=c out/m=c", "steps: 3\ncheckpoint: out/*"))
    assert (facts["score"], facts["model"]) == (3, "files/out/m")


def test_where_the_order_does_not_decide_the_last_report_is_scored_and_the_export_says_so():
    facts = exported(played("5 1 m=b 3 4", "steps: 4"))
    assert (facts["score"], facts["model"], facts["certain"]) == (4, "files/m", False)
    assert "its files as they ended" in facts["warnings"][0]


@pytest.mark.parametrize("saves_first", [True, False])
def test_data_that_the_program_prepares_and_reads_back_is_no_model(saves_first):
    save, report = "pickle.dump(loss, open('fit', 'wb'))", "print('loss:', loss)"
    Path("train.py").write_text(f"""import pathlib, pickle, sys
pathlib.Path("features").write_bytes(bytes(50_000))
pathlib.Path("features").read_bytes()
for loss in (5, 1, 3):
    {"; ".join([save, report] if saves_first else [report, save])}
""")
    Path("run.yml").write_text(
        "command: [python, train.py, '${params.x}']\nsteps: 3\nparams: {x: {choice: [1]}}"
    )
    facts = exported(drive(source="run.yml"))
    assert (facts["score"], facts["model"]) == (1, "files/fit")
    assert pickle.loads(Path("model/files/fit").read_bytes()) == 1


@pytest.mark.parametrize("size", [10, 20_000_000], ids=["copied", "linked"])
def test_a_model_may_be_saved_over_a_file_of_the_project(size):
    Path("m").write_bytes(bytes(size))
    facts = exported(played("m=a 5 m=bb 1 m=ccc 3", "steps: 3"))
    assert (facts["score"], facts["certain"], Path("model/files/m").read_text()) == (1, True, "bb")
    assert Path("m").stat().st_size == size


def test_a_trial_with_no_model_says_so(capsys):
    print_outcome(played("m=a 5 m=b 1 m=c 3", "steps: 3"))
    assert "saved no model" not in capsys.readouterr().out
    shutil.rmtree("out")
    print_outcome(study := played("args.json=x 5 1 3", "steps: 3"))
    assert "saved no model" in capsys.readouterr().out
    facts = exported(study)
    assert (facts["score"], facts["model"]) == (1, None)
    assert "saved no model" in facts["warnings"][0]


@pytest.mark.parametrize("python", [f"{sys.executable}, -I", "python, -S, -u"])
def test_a_python_that_ignores_its_environment_is_observed_too(python):
    assert exported(played("5 m=a 1 m=b 3 m=c", "steps: 3", python))["score"] == 1


def test_a_program_that_outruns_its_steps_keeps_its_models():
    facts = exported(played(" ".join(f"m={n} {n}" for n in "51347800"), "steps: 4"))
    assert (facts["score"], facts["step"], facts["cut_short"]) == (1, 2, True)
    assert Path("model", facts["model"]).read_text() == "1"


def test_a_program_says_exactly_what_it_scored():
    script = """import os, raysearch
for epoch, loss in enumerate((5, 1, 3)):
    print("train loss: 0.1, test loss: 0.2")
    os.makedirs("last", exist_ok=True)
    open("last/m", "w").write(str(loss))
    raysearch.report({"loss": loss}, checkpoint="last")
    open("last/m", "w").write("later")
"""
    Path("train.py").write_text(script)
    keys = "steps: 3\nbudget: {trials: 1}\nparams: {x: 1}"
    for python in ("python", "python, -S"):  # the second has no raysearch installed
        facts = exported(drive(source=write("", keys, f"[{python}, train.py]")))
        assert (facts["score"], facts["model"]) == (1, "files/last")
        assert Path("model/files/last/m").read_text() == "1"
        for folder in ("out", "model"):
            shutil.rmtree(folder)


OLD_RUNS = {
    "it continues the file that it saves": ("work/m? work/m=a 5 work/m=b 1", "", True),
    "or one of a series": ("work/e7? work/e8=a 5 work/e9=b 1", "", True),
    "the user has named it": ("work/m? work/m=a 5 work/m=b 1", "inputs: [work/m]", False),
    "it fine-tunes from beside it": ("work/m? work/n=a 5 work/n=b 1", "", False),
    "it writes over it unread": ("work/m=a 5 work/m? work/m=b 1", "", False),
    "a shell makes it anew": ("work/m! work/m? work/m=a 5 work/m=b 1", "", False),
    "it adds to a file of results": ("work/m? 5 1 work/m=a", "", False),
}


@pytest.mark.parametrize("name", OLD_RUNS)
def test_a_trial_that_continues_an_old_run_stops_the_study(name):
    words, keys, stops = OLD_RUNS[name]
    Path("work").mkdir()
    for old in ("work/m", "work/e7"):
        Path(old).write_text("old")
    Path("play.py").write_text(PLAY.replace("sys.argv[1]", repr(words)))
    source = write(
        "", f"steps: 2\nbudget: {{trials: 1}}\nparams: {{x: 1}}\n{keys}", "[python, play.py]"
    )
    if stops:
        with pytest.raises(
            raysearch.StudyError, match=f"it loaded {words.partition('?')[0]}, which"
        ):
            drive(source=source)
    else:
        assert drive(source=source).best.state == "complete"


def test_a_file_is_known_by_its_content():
    import numpy as np
    import PIL.Image
    import safetensors.numpy
    import torch

    torch.save([1], "a")
    torch.save([1], "b", _use_new_zipfile_serialization=False)
    safetensors.numpy.save_file({"w": np.ones(2)}, "c")
    np.save("d.npy", np.ones(2))
    PIL.Image.new("RGB", (2, 2)).save("model.pt", "png")
    texts = {"e": '{"w": 1}', "model.ckpt": "epoch,loss\n1,2\n", "model.pth": "a\n"}
    for name, text in texts.items():
        Path(name).write_text(text)
    kinds = [
        kind_of(Path(name), (Path(),)) for name in ("a", "b", "c", "d.npy", *texts, "model.pt")
    ]
    assert kinds == [*[Kind.WEIGHTS_FORMAT] * 3, Kind.BINARY, Kind.TEXT, *[Kind.NO_MODEL] * 3]


PRINTS = 'for loss in 5 1 3 4; do echo "loss: $loss"; done; '


@pytest.mark.parametrize(
    ("script", "keys", "expected"),
    [
        (PRINTS + "echo 4 > model.pt", "", (4, 4)),
        (PRINTS + "echo 4 > $2/generator", "", (4, 4)),
        (PRINTS + "echo 1 > model.pt", "search: {score: best}", (1, 2)),
        (PRINTS + "echo loss: 4; echo 4 > model.txt", "", (4, 4)),
        (PRINTS + "echo loss: 1; echo 4 > model.pt", "", (4, 4)),
        (PRINTS + "echo loss: 6; echo 6 > model.pt", "", (6, 5)),
        ('for n in 5 1 3 4; do echo "loss: $n"; echo $n > a.pt; done', "", (4, 4)),
    ],
    ids=["at its end", "in its folder", "restored", "repeat", "summary", "one more", "each epoch"],
)
def test_with_no_python_the_last_report_gets_the_files_as_they_ended(script, keys, expected):
    study = drive(
        source=write(script, f"steps: 4\nbudget: {{trials: 1}}\nparams: {{x: 1}}\n{keys}")
    )
    facts = exported(study)
    assert (facts["score"], facts["step"]) == expected
    assert float(Path("model", facts["model"]).read_text()) == facts["score"]


REPEATS = """import json, sys
x, first, trained = float(sys.argv[1]), 0, 0
if sys.argv[2:]:
    first, trained = json.load(open(sys.argv[2]))  # it should go on with the next epoch
for epoch in range(first, 4):
    trained += 1
    print(f"epoch {epoch} loss {x - trained}")
    json.dump([epoch, trained], open("state", "w"))
"""


def test_a_resume_adds_no_steps(caplog):
    Path("train.py").write_text(REPEATS)
    keys = "steps: 4\nresume: ['${checkpoint}']\nbudget: {trials: 4}\n"
    keys += (
        "search: {try_first: [{x: 8}, {x: 9}, {x: 2}]}\nparams: {x: {randint: [1, 9], default: 5}}"
    )
    study = drive(source=write("", keys, "[python, train.py, '${params.x}']"))
    assert (study.best.steps, study.best.score) == (4, 2 - 4)
    assert "it trained its last epoch again" in caplog.text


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


def test_a_saving_that_was_missed_shifts_no_model_to_an_earlier_report():
    def paired(found_at, reported_at):
        saves = [Save(Path("m"), Path("m"), Moment(at), kind=Kind.NAMED) for at in found_at]
        first, *held_back = map(Moment, reported_at)
        return [*by_number([Scored(1, 0.5, first)], saves, ModelFiles("m"), held_back)]

    assert paired([2], [1, 3]) == [1]
    assert paired([4], [1, 3]) == []

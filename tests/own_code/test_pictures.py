"""`pictures`: a program's samples, as contact sheets for the report."""

from pathlib import Path

import pytest
from PIL import Image

from raysearch._report.page import write_report
from support import drive

pytestmark = pytest.mark.usefixtures("toy")

DRAW = """
import os, sys, time
from PIL import Image
def draw(name, shade, size=(40, 20)):
    os.makedirs("art", exist_ok=True)
    Image.new("L", size, shade).save(f"art/{name}.png")
"""


def study_of(script, *overrides, steps=3):
    Path("train.py").write_text(DRAW + script)
    Path("run.yml").write_text(f"command: [python, train.py]\nsteps: {steps}\npictures: art/*.png")
    return drive("budget.trials=1", *overrides, source="run.yml")


def shades(study):
    """The shade of each sheet's first tile."""
    sheets = sorted(study.path.glob("trials/*/pictures/*"))
    return {sheet.stem: Image.open(sheet).getpixel((0, 0))[0] for sheet in sheets}


def test_what_is_drawn_after_a_report_is_of_that_reports_model():
    Path("art").mkdir()
    Image.new("L", (8, 8)).save("art/of_an_old_run.png")
    script = """
import torch
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
for epoch, loss in enumerate([3, 2, 1, 4], 1):
    optimizer.step()
    print(f"epoch {epoch} loss: {loss}")
    if epoch != 3:
        draw("latest", epoch)
"""
    study = study_of(script, steps=4)
    assert shades(study) == {f"art_latest_00000{epoch}": epoch for epoch in (1, 2, 4)}
    assert [picture.stem for picture in study.best.pictures] == ["art_latest_000002"]
    assert 'alt="art_latest of trial 0 at step 2"' in write_report(study.path).read_text()


def test_evaluate_draws_series_that_are_bounded_in_number_and_size():
    script = """
if sys.argv[1:]:
    step = int(sys.argv[1])
    for index in range(20):
        draw(f"n{index}_fake", 10 * step + index, (600, 300))
    draw("real", 7)
    open("art/half_written.png", "w").close()
    print("loss:", 1 / step)
else:
    for epoch in range(2):
        open("model.pt", "w").write(str(epoch))
"""
    study = study_of(
        script, "evaluate=[python, train.py, '${step}']", "checkpoint=model.pt", steps=2
    )
    assert shades(study) == {
        "art_fake_000001": 10,
        "art_fake_000002": 20,
        "art_real_000001": 7,
        "art_real_000002": 7,
    }
    fake, real = map(Image.open, study.best.pictures)
    assert (fake.size, real.size) == ((1022, 514), (128, 64))
    assert fake.getpixel((1021, 513))[0] == 20 + 19


def test_a_long_run_keeps_the_pictures_of_few_reports():
    script = """
for step in range(1, 101):
    draw(f"step{step}", step)
    print(f"step {step} loss: {1 / step}")
    time.sleep(0.01)
"""
    drawn = [*shades(study_of(script, steps=100))]
    assert 10 < len(drawn) < 45
    assert drawn[-1] == "art_000100"


def test_a_glob_that_matches_nothing_is_named(caplog):
    study_of("draw('a', 1); print('loss: 1')", "pictures=samples/*.png", steps=1)
    assert "`pictures: samples/*.png` matches no picture" in caplog.text

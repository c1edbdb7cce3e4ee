"""Runs in the libraries' environment, and asks each library about an exported trial.

`own_records.py NAME MODEL FILES` prints two things as JSON: the curve that the library recorded in
the folder FILES, and the score that it gives to the model in the file MODEL.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path


def of_lightning(model: Path, files: Path) -> tuple[list[float], float]:
    import lightning
    from lightning_digits import Classifier, loaders
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logs = [EventAccumulator(str(file)).Reload() for file in sorted(files.rglob("events.out.*"))]
    curve = [event.value for log in logs for event in log.Scalars("val_loss")]
    trainer = lightning.Trainer(logger=False)
    (scores,) = trainer.validate(Classifier.load_from_checkpoint(model), loaders()[1])
    return curve, scores["val_loss"]


def of_huggingface(model: Path, files: Path) -> tuple[list[float], float]:
    from huggingface_digits import datasets
    from transformers import Trainer, TrainingArguments, ViTForImageClassification

    history = json.loads((files / "out/trainer_state.json").read_text())["log_history"]
    network = ViTForImageClassification.from_pretrained(model if model.is_dir() else model.parent)
    trainer = Trainer(network, TrainingArguments(tempfile.gettempdir()), eval_dataset=datasets()[1])
    curve = [entry["eval_loss"] for entry in history if "eval_loss" in entry]
    return curve, trainer.evaluate()["eval_loss"]


def of_keras(model: Path, files: Path) -> tuple[list[float], float]:
    import keras
    from keras_digits import held_out

    curve = json.loads((files / "history.json").read_text())["val_loss"]
    return curve, keras.models.load_model(model).evaluate(*held_out, batch_size=16)


def of_ultralytics(model: Path, files: Path) -> tuple[list[float], float]:
    from ultralytics import YOLO

    with next(files.rglob("results.csv")).open() as table:
        curve = [float(row["metrics/mAP50-95(B)"]) for row in csv.DictReader(table)]
    with tempfile.TemporaryDirectory() as out:
        scores = YOLO(model).val(data="shapes/data.yaml", imgsz=64, plots=False, project=out)
    return curve, float(scores.box.map)


if __name__ == "__main__":
    name, model, files = sys.argv[1:]
    print(f"\n{json.dumps(globals()[f'of_{name}'](Path(model), Path(files)))}")

"""The callbacks, with the real libraries."""

from pathlib import Path

import pytest
import torch

import raysearch
from scripts import exported
from support import drive

pytestmark = pytest.mark.usefixtures("toy")


def tuned(train, metric):
    """Return the export of a trial that was paused, and the score that it gets unbroken."""
    space = {"trainable": train, "metric": metric, "mode": "min", "steps": 3}
    params = {"lr": {"loguniform": [1e-4, 0.1], "default": 1e-4}}
    search = {"try_first": [{"lr": 0.05}]}
    study = drive(source=space | {"params": params, "search": search, "budget": {"trials": 2}})
    assert [(trial.state, trial.steps) for trial in study.trials] == [("complete", 3)] * 2
    output = (study.path / "trials/trial-0001/output.txt").read_text()
    assert output.count("resumes: True") == 1
    return exported(study, 1), train({"lr": 0.05})


def test_lightning():
    import lightning

    x = torch.linspace(-1, 1, 16)[:, None]

    class Line(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            return ((self.weight - 3) * batch).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", self.training_step(batch))

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def train(config):
        data = torch.utils.data.DataLoader(x, batch_size=4)
        callbacks = [raysearch.lightning_callback()]
        trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=callbacks)
        print("resumes:", bool(raysearch.get_checkpoint()))
        trainer.fit(Line(config["lr"]), data, data, ckpt_path=raysearch.get_checkpoint())
        return trainer.callback_metrics["val_loss"].item()

    facts, unbroken = tuned(train, "val_loss")
    assert facts["score"] == pytest.approx(unbroken)
    model = Line.load_from_checkpoint(Path("model", facts["model"]))
    assert model.training_step(x).item() == pytest.approx(facts["score"])


@pytest.mark.parametrize("saves", ["no", "epoch"])
def test_hugging_face(saves):
    import transformers

    images = torch.rand(8, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(8) % 2
    data = [{"pixel_values": x + y, "labels": y} for x, y in zip(images, labels, strict=True)]

    def train(config):
        transformers.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
        layout = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
        arguments = transformers.TrainingArguments(
            "results",
            learning_rate=config["lr"],
            num_train_epochs=3,
            per_device_train_batch_size=4,
            eval_strategy="epoch",
            save_strategy=saves,
            use_cpu=True,
            report_to="none",
        )
        trainer = transformers.Trainer(
            transformers.ViTForImageClassification(layout),
            arguments,
            train_dataset=data,
            eval_dataset=data,
            callbacks=[raysearch.huggingface_callback()],
        )
        print("resumes:", bool(raysearch.get_checkpoint()))
        trainer.train(resume_from_checkpoint=raysearch.get_checkpoint())
        return min(log["eval_loss"] for log in trainer.state.log_history if "eval_loss" in log)

    facts, unbroken = tuned(train, "eval_loss")
    assert facts["score"] == pytest.approx(unbroken)
    model = transformers.AutoModelForImageClassification.from_pretrained(f"model/{facts['model']}")
    loss = model(images + labels[:, None, None, None], labels=labels).loss
    assert loss.item() == pytest.approx(facts["score"], rel=1e-4)

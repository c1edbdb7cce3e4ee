"""Callbacks that make a Lightning or a Hugging Face Trainer report from a training function.

Neither library is a dependency, so each class is made when it is asked for.
"""

import shutil
import sys
import tempfile
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from .calls import current_trial, report

_LIGHTNING_FILE = "model.ckpt"


def lightning_callback() -> Any:
    """Return a callback that reports Lightning's logged metrics, with a checkpoint.

    It reports after each validation or, with none, after each epoch. For trials to pause, call
    `trainer.fit(model, ckpt_path=raysearch.get_checkpoint())`. Outside a study it does nothing.
    """
    names = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    bases = dict.fromkeys(import_module(name).Callback for name in names or ["lightning.pytorch"])
    return type("RaysearchCallback", (_Lightning, *bases), {})()


def huggingface_callback() -> Any:
    """Return a callback that reports each of the Trainer's evaluations, with a checkpoint.

    For trials to pause, call `trainer.train(resume_from_checkpoint=raysearch.get_checkpoint())`.
    Outside a study it does nothing.
    """
    base = import_module("transformers").TrainerCallback
    return type("RaysearchCallback", (_HuggingFace, base), {})()


class _Lightning:
    """The Lightning callback. It saves where `ModelCheckpoint` would, and reports a little later.

    When training next moves on, the module's own hooks have logged their metrics.
    """

    _has_validated = False
    _folder: tempfile.TemporaryDirectory[str] | None = None

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._has_validated = True
            if not trainer.is_last_batch:
                self._save(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._has_validated or not trainer.enable_validation:
            self._save(trainer)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._report(trainer)

    def on_train_batch_start(self, trainer: Any, *others: Any) -> None:
        self._report(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._report(trainer)

    def _save(self, trainer: Any) -> None:
        self._has_validated = False
        if current_trial():
            self._folder = self._folder or tempfile.TemporaryDirectory()
            trainer.save_checkpoint(Path(self._folder.name, _LIGHTNING_FILE))

    def _report(self, trainer: Any) -> None:
        if self._folder:
            with self._folder as folder:
                self._folder = None
                report(dict(trainer.callback_metrics), Path(folder, _LIGHTNING_FILE))


class _HuggingFace:
    """The Hugging Face callback. It has the Trainer save after each evaluation, then reports."""

    _is_training = False
    _metrics: dict[str, float] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._is_training = current_trial() is not None

    def on_evaluate(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._is_training and state.global_step:
            self._metrics = {**(self._metrics or {}), **others["metrics"]}
            control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if self._metrics is not None:
            _save_under_own_names(others["model"], folder)
        try:
            self._report(folder)
        finally:
            if self._is_training and args.save_strategy == "no":
                shutil.rmtree(folder, ignore_errors=True)

    def on_step_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._report(None)  # `save_strategy="best"` does not save after a worse evaluation

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._report(None)
        self._is_training = False

    def _report(self, checkpoint: Path | None) -> None:
        metrics, self._metrics = self._metrics, None
        if metrics is not None:
            report(metrics, checkpoint)


def _save_under_own_names(model: Any, folder: Path) -> None:
    """Saves the weights again if they were renamed, as Transformers 5 does with a ViT's.

    Its Trainer would resume without those weights. `from_pretrained` reads either form.
    """
    from safetensors import safe_open

    save = getattr(model, "save_pretrained", None)
    if save and "save_original_format" in signature(save).parameters:
        saved: set[str] = set()
        for file in folder.glob("model*.safetensors"):
            with safe_open(file, "numpy") as tensors:
                saved.update(tensors.keys())
        if saved - model.state_dict().keys():
            save(folder, save_original_format=False)

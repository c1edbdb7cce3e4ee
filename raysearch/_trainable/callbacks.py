"""Callbacks that make a Lightning or a Hugging Face Trainer report from a training function.

Neither library is a dependency, so each class is made when it is asked for.
"""

import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from .calls import current_trial, report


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
    """It reports when training next moves on. By then the module's own hooks have logged."""

    _is_due = False

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._is_due = True

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if not trainer.enable_validation:
            self._is_due = True

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._report(trainer)

    def on_train_batch_start(self, trainer: Any, *others: Any) -> None:
        self._report(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._report(trainer)

    def _report(self, trainer: Any) -> None:
        is_due, self._is_due = self._is_due, False
        if is_due and current_trial():
            with tempfile.TemporaryDirectory() as folder:
                trainer.save_checkpoint(file := Path(folder, "model.ckpt"))
                report(dict(trainer.callback_metrics), file)


class _HuggingFace:
    """It has the Trainer save after each evaluation, and reports once that is done."""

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

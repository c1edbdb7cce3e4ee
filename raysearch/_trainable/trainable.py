"""The contract between the engine and a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from .._base.errors import InputError
from . import params as _params

if TYPE_CHECKING:
    import torch


class Trainable:
    """A model that raysearch can tune. Subclass it and write the six methods that have no body.

    One instance serves many trials: `setup` once, then for each trial `reset`, `load_state_dict`
    if the trial had been paused, and `step` up to each `evaluate`. The global random generators of
    torch, NumPy and Python are seeded before `reset`, and saved and restored with checkpoints.
    """

    Params: ClassVar[type[_params.Params]] = _params.Params
    """The parameters, as a subclass of `raysearch.Params`."""
    metric: ClassVar[str] = "loss"
    """The key of `evaluate` that ranks trials, unless the search space names another."""
    mode: ClassVar[str] = "min"
    """`min` or `max`."""
    metrics: ClassVar[Mapping[str, str]] = {}
    """Optional: every key of `evaluate` with its mode, so that a misspelt one is caught early."""
    resettable: ClassVar[tuple[str, ...]] = ()
    """Dotted parameters, or blocks, that `reset` absorbs. A change in any other repeats `setup`."""
    forkable: ClassVar[tuple[str, ...]] = ()
    """Dotted parameters, or blocks, that may change within a run. A fork calls `reset` with its own
    values, and then loads its parent's state. A class that names none is never forked."""
    resume_only: ClassVar[tuple[str, ...]] = ()
    """Keys of `state_dict` that only further training needs. They are stored apart, and deleted
    once the trial is complete."""
    scored_on: ClassVar[tuple[str, ...]] = ("data",)
    """Parameters that decide what a score means. They cannot be searched or changed in a study."""
    score_version: ClassVar[int] = 1
    """For a registered trainable: raise it when a change makes scores differ from earlier ones."""
    predicts_on: ClassVar[str] = "INPUT"
    """The word for `predict`'s inputs in the command that `export` suggests. Empty for none."""

    device: "torch.device"
    """Where to train. Set before `setup`."""
    steps: int
    """The length of a full trial. Set before `setup`."""

    def setup(self, params: Any) -> None:
        """Do the heavy work that trials share: data, frozen networks, compiled steps."""

    def reset(self, params: Any, seed: int) -> None:
        """Begin a trial: weights, optimiser, rates and loss weights."""
        raise NotImplementedError

    def step(self, step: int) -> Mapping[str, Any] | None:
        """Make one step, counted from 0. Numbers or tensors returned are averaged and logged."""
        raise NotImplementedError

    def evaluate(self) -> Mapping[str, float]:
        """Score the model. The result holds the metric."""
        raise NotImplementedError

    def state_dict(self) -> Mapping[str, Any]:
        """All that a paused trial needs: tensors, arrays and plain values, nested in any way."""
        raise NotImplementedError

    def load_state_dict(self, state: Any) -> None:
        """Restore what `state_dict` gave. Tensors arrive on the CPU."""
        raise NotImplementedError

    def pictures(self) -> Mapping[str, Any]:
        """Optional, after `evaluate`: C x H x W tensors in 0..1, uint8 arrays or PIL images."""
        return {}

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        """Optional: what a user should know before trusting a model with these metrics."""
        return []

    @classmethod
    def check(cls, params: Any, metric: str | None) -> list[str]:
        """Optional, before any trial: raise `InputError` for bad data, and return lines to print.

        `metric` is None when the run needs no score, as in `raysearch train`.
        """
        return []

    @classmethod
    def check_workers(cls, params: Any, workers: int) -> None:
        """Optional: allow `resources.workers` above 1, or raise `InputError`.

        Override it if the step is a `FastStep` that shards its batch.
        """
        raise InputError(
            f"resources.workers is {workers}, but {cls.__name__} does not split its batches. Leave "
            "it at 1, or shard them with a FastStep and override check_workers."
        )

    @classmethod
    def data_paths(cls, params: Any) -> list[Path]:
        """Optional: the further files that `params.data` leads to, as a list of images does.

        They count towards the study's identity, and travel with it to other nodes.
        """
        return []

    @classmethod
    def steps_per_epoch(cls, params: Any) -> int | None:
        """Optional: lets a search space give `epochs` in place of `steps`."""
        return None

    @classmethod
    def export(cls, params: Any, state: Any) -> Any:
        """Optional: add to a checkpoint's state whatever it needs to stand alone."""
        return state

    def load_export(self, params: Any, state: Any, seed: int) -> None:
        """Get ready to predict and evaluate. Override it to do so without the training data."""
        self.setup(params)
        self.reset(params, seed)
        self.load_state_dict({**self.state_dict(), **state} if self.resume_only else state)

    def evaluate_split(self, split: str) -> Mapping[str, float] | None:
        """Score a loaded model on `validation` or `test` data. None if there is no such split."""
        return self.evaluate() if split == "validation" else None

    def predict(self, inputs: list[Path], folder: Path) -> None:
        """Optional, for `raysearch predict`: write a loaded model's results into `folder`."""
        raise InputError(
            f"{type(self).__name__} cannot predict. Give it a predict(inputs, folder)."
        )

    def infer(self, inputs: Any) -> Any:
        """Optional, for Python and MLflow: a loaded model's results for data in memory."""
        raise InputError(f"{type(self).__name__} cannot infer. Give it an infer(inputs).")

    @classmethod
    def feature_maps(cls, weights: Mapping[str, "torch.Tensor"]) -> Mapping[str, "torch.Tensor"]:
        """Optional, for `raysearch inspect`: maps by layer, if these weights are of its kind."""
        return {}

    @classmethod
    def params_for(cls, weights: Path) -> dict[str, Any] | None:
        """Optional: the parameters with which to use bare weights, if they are of its kind.

        `load_export` is then called with no state.
        """
        return None

    @classmethod
    def sample_params(cls, folder: Path, small: bool) -> dict[str, Any] | None:
        """Optional, for `raysearch doctor`: return parameters that need no download.

        Files that they name are written into `folder`. `small` asks for a size that suits a CPU.
        """
        return None

    @classmethod
    def checkpoint_bytes(cls, params: Any) -> tuple[int, int] | None:
        """Optional, for `--dry-run`: the sizes of a checkpoint's weights and `resume_only` part."""
        return None

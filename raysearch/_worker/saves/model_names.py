"""Tells from its path whether a file that training code wrote is a model."""

import re
from collections.abc import Iterable
from pathlib import PurePath

# These formats hold little but weights.
_WEIGHT_FORMATS = {
    *("pt", "pth", "ckpt", "safetensors", "keras", "onnx", "tflite", "torchscript", "gguf"),
    *("pdparams", "msgpack", "distcp", "caffemodel", "weights", "model", "chkpt", "pyth"),
}
# These hold anything, so the path must say that it is a model.
_BINARY_FORMATS = {"bin", "h5", "hdf5", "pkl", "pickle", "joblib", "npz", "npy", "tar", "pb", "zip"}
_TEXT_FORMATS = {"", "json", "txt", "dat"}
_RECORD_FORMATS = {"log", "csv", "tsv", "jsonl", "png", "jpg", "jpeg", "gif", "mp4", "lock"}
_DRAFT_FORMATS = {"tmp", "temp", "part", "partial", "incomplete"}

_MODEL_WORDS = {
    *("model", "models", "weights", "checkpoint", "checkpoints", "ckpt", "ckpts", "chkpt"),
    *("net", "network", "snapshot", "snapshots", "best", "last", "latest", "final"),
}
_FILLERS = {"epoch", "ep", "step", "iter", "global", "saved", "trained", "my"}
# Saved in the formats of weights, but not a model.
_OTHER_WORDS = {
    *("optimizer", "optim", "scheduler", "scaler", "rng", "random", "args", "config", "hparams"),
    *("cache", "cached", "processed", "features", "feats", "embeddings", "tokenizer", "vocab"),
    *("predictions", "preds", "logits", "labels", "targets", "samples", "indices", "split"),
    *("history", "metrics", "losses", "scores", "stats", "results", "log", "dataset", "data"),
}
_DATA_WORDS = {"data", "dataset", "datasets", "download", "downloads", "cache", "raw", "batches"}
_ARCHIVE_FORMATS = {"gz", "tgz", "bz2", "xz", "zip", "tar"}


def is_model(path: PurePath) -> bool:
    """Returns whether the file at this relative path holds a model."""
    kind, name = _format(path), _words(path.stem)
    if kind in _DRAFT_FORMATS or name & _DRAFT_FORMATS or path.name.startswith("."):
        return False
    if kind in _TEXT_FORMATS:
        return bool(name & _MODEL_WORDS) and name <= _MODEL_WORDS | _FILLERS
    says_model = bool(name & _MODEL_WORDS)
    in_data_folder = _words(path.parent.name) & (_DATA_WORDS | {"processed"})
    if (name & _OTHER_WORDS or in_data_folder) and not says_model:
        return False
    if _has_weight_format(path):
        return not name & {"optimizer", "optim", "scheduler", "rng"}
    in_model_folder = bool(_words(path.parent.name) & _MODEL_WORDS)
    return kind in _BINARY_FORMATS and (says_model or in_model_folder) and not name & _OTHER_WORDS


def is_companion(path: PurePath) -> bool:
    """Returns whether the file may belong to a model beside it, as an optimiser's state does."""
    if is_record(path) or _format(path) in _DRAFT_FORMATS:
        return False
    if any(map(_names_one_checkpoint, path.parts[:-1])):
        return True
    return _has_weight_format(path) and bool(
        _words(path.stem) & {"optimizer", "optim", "scheduler"}
    )


def is_record(path: PurePath) -> bool:
    """Returns whether the file is a log or a picture."""
    return _format(path) in _RECORD_FORMATS or "tfevents" in path.name


def is_text(path: PurePath) -> bool:
    """Returns whether a model's file has a format that notes about a model have too."""
    return _format(path) in _TEXT_FORMATS - {""}


def may_be_download(path: PurePath) -> bool:
    """Returns whether the path looks like that of a data set's file."""
    in_data_folder = any(_words(part) & _DATA_WORDS for part in path.parts[:-1])
    named_as_model = is_model(path) and bool(_words(str(path)) & _MODEL_WORDS)
    return (in_data_folder or _format(path) in _ARCHIVE_FORMATS) and not named_as_model


def says(path: PurePath, *words: str) -> bool:
    """Returns whether the file's name, or its folder's, has one of the words."""
    return bool(_words(f"{path.parent.name} {path.name}").intersection(words))


def main_file(models: Iterable[PurePath], prefer_best: bool) -> PurePath:
    """Picks one of the models that were saved together, given from the oldest to the newest.

    At the end of a run, a file named `best` may hold the weights of an earlier epoch.
    """

    def preference(path: PurePath) -> tuple[bool, ...]:
        best, last = says(path, "best"), says(path, "last", "latest")
        return not is_text(path), best == prefer_best, last

    return max(reversed([*models]), key=preference)


def _names_one_checkpoint(folder: str) -> bool:
    """As `checkpoint-500`, `epoch_3` and `best_model` do, and `checkpoints` does not."""
    words = _words(folder)
    specific = words & {"best", "last", "latest", "final"} or re.search(r"\d", folder)
    return bool(words and specific) and words <= _MODEL_WORDS | _FILLERS


def _has_weight_format(path: PurePath) -> bool:
    return _format(path) in _WEIGHT_FORMATS or path.name.endswith((".pth.tar", ".pt.tar"))


def _format(path: PurePath) -> str:
    return path.suffix[1:].lower()


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}

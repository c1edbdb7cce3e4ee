"""Says by their names which parameters may be part of a metric. It only raises the suspicion."""

import re

from .._base.nested import dotted
from .._trainable.user_code import in_file
from .code_kind import CodeKind
from .objectives import MEASURED
from .params.tree import Choice, Range, searched
from .space import Space

LOSS_WEIGHT = re.compile(
    r"(?!.*decay)((.*_)?(lambda|lamb|lam|lmbda)(\d|_.*)?|.+_(weight|coeff?|w)|(weight|w)_.+)"
)
"""The names that are sure enough for `raysearch init` to search."""

_PART_OF_A_LOSS = re.compile(
    r"\b(loss(es)?|criterion|weights?|coef\w*|lambda\w*|alpha|beta|focal|kld?|l[12]|reg"
    r"|regulari\w+|penalty|smoothing|temperature|tau|margin)\b"
)
_OF_THE_OPTIMIZER = re.compile(r"\b(decay|schedule|lr|adamw?|ema)\b")
_LOSS = re.compile(r"loss|\b(elbo|objective|\w*likelihood)\b")
_SCORE = re.compile(
    r"\b(acc(uracy)?|top|m?iou|m?ap|psnr|ssim|lpips|dice|f1|auc|auroc|precision|recall|err(or)?"
    r"|[fk]id|r?mse|mae|[wc]er|latency)\d*\b"
)


def is_score(metric: str) -> bool:
    """Whether a name is that of a standard measure, which has no weights in it."""
    return bool(_SCORE.search(_words(metric))) and not _LOSS.search(_words(metric))


def may_be_loss(metric: str, mode: str) -> bool:
    """Losses go by any name, such as `cycle_A`, so all that is minimised is one but a score."""
    is_unknown = mode == "min" and metric not in MEASURED and not is_score(metric)
    return is_unknown or bool(_LOSS.search(_words(metric)))


def may_be_in_a_loss(parameter: str) -> bool:
    last, words = parameter.rpartition(".")[2].lower().replace("-", "_"), _words(parameter)
    is_weight = LOSS_WEIGHT.fullmatch(last) or _PART_OF_A_LOSS.search(words)
    return bool(is_weight) and not _OF_THE_OPTIMIZER.search(words)


def suspects(space: Space) -> tuple[list[str], list[Range | Choice]]:
    """Lists the metrics that may be losses, and the searched parameters that they may hold.

    Both lists are empty if either is.
    """
    limited = {each.metric: "min" if each.min is None else "max" for each in space.constraints}
    metrics = [
        name for name, mode in (limited | space.objectives).items() if may_be_loss(name, mode)
    ]
    is_built_in = space.kind is CodeKind.CLASS and not in_file(space.settings.trainable)
    if is_built_in:  # its authors have chosen its metric
        metrics = [name for name in metrics if name != space.spec.metric]
    weights = [leaf for leaf, _ in searched(space.tree) if may_be_in_a_loss(dotted(leaf.path))]
    # An Optuna objective cannot be run with chosen values before it has declared them all.
    is_trusted = space.settings.search.trust_metric or space.kind is CodeKind.OBJECTIVE
    return (metrics, weights) if metrics and weights and not is_trusted else ([], [])


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()

"""What the usual names of settings and metrics suggest, where a run has not shown it."""

import re
from typing import Literal

RATE = re.compile(
    r"(?!.*(min|warm|decay|gamma|step|final|end|drop|noise|cycle|power|factor|scale|mult|patience))"
    r"(.*_)?([bdg]?lr[0dg]?|lrate|learning_rate)(_.*)?"
)
WEIGHT_DECAY = re.compile(r"weight_?decay|w_?d(ecay)?|l2(_reg)?|decay")
EPOCHS = re.compile(r"((n|nb|num|max|total|train|num_train)_?)?epochs|(max|n|num|end)_epoch")
UPDATES = re.compile(r"(max|total|num|n|train|max_train)_?(iter(ation)?s?|steps)|iterations")
VALIDATION_INTERVAL = re.compile(r"(check_)?e?val(id)?_(freq|interval|every\w*)")
SEED = re.compile(r"(manual_?|random_)?seed")
RESUME = re.compile(r"resume(_from(_checkpoint)?|_state|_path|_checkpoint)?|ckpt_path")
OUTPUT = re.compile(r"out(put)?_?dir")

_HIGHER = re.compile(r"acc(uracy)?\d?|top1|prec1|m?iou|m?ap\d*|psnr|ssim|dice|f1|auc|auroc")
_LOWER = re.compile(r"err(or)?|[fk]id|r?mse|mae|[wc]er|ppl|perplexity")
_OF_A_SETTING = re.compile(
    r"weights?|coef+|lambda|thr(es(h(old)?)?)?|type|fn|func|path|dir|file|location|scaler?|opt"
    r"|best|max|min|unscaled|png|jpg|txt|json|pth?|t|gain"
)


def last_part(name: str) -> str:
    return name.rpartition(".")[2].lower().replace("-", "_")


def kind_of_metric(name: str) -> Literal["higher", "lower", "loss"] | None:
    """Says whether a number of this name is a score, and which way is better, or a loss."""
    parts = re.findall(r"[a-z]+\d*", name.lower().replace("top-1", "top1"))
    if any(map(_OF_A_SETTING.fullmatch, parts)):
        return None
    if any(part.endswith("loss") for part in parts):
        return "loss"
    if any(map(_LOWER.fullmatch, parts)):
        return "lower"
    return "higher" if any(map(_HIGHER.fullmatch, parts)) else None

"""The words that say what a number in a training log is."""

import re
from collections.abc import Iterable
from functools import lru_cache

Words = tuple[str, ...]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


EPOCH = _set("epoch ep epo round pass generation episode")
STEP = _set(
    "step steps global_step iter iters iteration iterations it itr batch batch_idx minibatch "
    "update updates num_updates tick kimg"
)
GROUPS = _set(
    "split phase mode stage set subset dataset type fold class task rank dataloader loader head"
)
"""A value under one of these names says what the numbers beside it were measured on."""

ANNOUNCING = _set(
    "best final saved saving save new improved max min highest lowest previous prev loaded "
    "restored restoring resumed early"
)
"""A line with one of these repeats a result. It is read only if no other line gives the metric."""

SETTING = _set(
    "target threshold goal namespace config configuration args arguments options settings "
    "hyperparameters hparams weight weights lambda"
)
AVERAGING = _set("average averaged avg mean")
GENERIC = _set("score value metric coefficient coeff index")
"""A name may be followed by one of these, as in `Dice score`."""

LINKING = _set("is was now reached of equals are")
PREPOSITIONS = _set("of on for at after over in")
FILLING = PREPOSITIONS | _set("the a an with to from by and")

_ROLES = {
    "train": _set("train training trn tr"),
    "val": _set("val valid validation validating validate eval evaluation evaluating evaluate dev"),
    "test": _set("test testing"),
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words}

WORD = r"[^\W\d](?:[\w@+]|[-/.'](?=\w)|(?<=\d):(?=\d?\.\d+ *[:= ] *[-\d]))*"
"""It takes in `val/top-1` and `mAP@0.5:0.95`."""


def words_in(text: str) -> Words:
    """Returns the words of a text in lower case, without its numbers."""
    return tuple(re.findall(rf"(?<!\w){WORD}", text.lower()))


@lru_cache(maxsize=4096)
def parts_of(word: str) -> Words:
    """Returns the word, and each part of it if it is a compound such as `val_epoch`."""
    return (word, *re.findall(r"[^\W_]+", word))


def role_of(words: Iterable[str]) -> str | None:
    """Returns `train`, `val` or `test`, by the last word that names one."""
    roles = [_ROLE_OF[part] for word in words for part in parts_of(word) if part in _ROLE_OF]
    return roles[-1] if roles else None


def is_role(word: str) -> bool:
    return word in _ROLE_OF

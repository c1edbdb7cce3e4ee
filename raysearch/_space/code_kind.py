"""The three kinds of code that a study can tune."""

from enum import Enum, auto

OF_CLASSES = (("resources", "fast"), ("resources", "compile"), ("search", "average_weights"))
"""The keys that mean nothing to a function or a program."""


class CodeKind(Enum):
    """What a space's `trainable` or `command` names."""

    CLASS = auto()
    """A `Trainable`. Our loop calls its methods, and it declares its parameters."""
    FUNCTION = auto()
    """A training function, which runs in the worker's own process."""
    OBJECTIVE = auto()
    """An Optuna objective: a function that declares its parameters as it runs."""
    PROGRAM = auto()
    """A `command`, which runs as a child process, perhaps in an environment of its own."""

    @property
    def has_own_loop(self) -> bool:
        """Whether the code runs its own training loop, which we observe and do not drive."""
        return self is not CodeKind.CLASS

"""Tells from a trial's error what it means for the worker."""

import sys

from .messages import Cause, Failed

# Torch, CUDA, Triton, cuBLAS and cuDNN each have their own words for it.
_OUT_OF_MEMORY = (
    "OutOfMemoryError",
    "out of memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "FIND was unable to find an engine",
)


def failure_of(error: str) -> Failed:
    """Classify an error that was raised in this process.

    A CUDA error may stick to the context, and need not show in this error's words.
    """
    out_of_memory = any(words in error for words in _OUT_OF_MEMORY)
    needs_restart = "CUDA error" in error and not out_of_memory
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        needs_restart = True
    return Failed(error, Cause.OUT_OF_MEMORY if out_of_memory else Cause.CODE, needs_restart)

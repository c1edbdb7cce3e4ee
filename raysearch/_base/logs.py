"""Sends our messages to the terminal, and everything to the study's log."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from unittest import mock

from . import console
from .passwords import hide_password

log = logging.getLogger("raysearch")

_LIBRARIES = ("ray", "mlflow", "optuna", "alembic", "py.warnings")


class _ToTerminal(logging.Handler):
    """A log handler that prints our messages on the console."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.say(f"Warning: {hide_password(record.getMessage())}", "yellow")
        else:
            console.say(hide_password(record.getMessage()))


class _LogFile(RotatingFileHandler):
    """The study's log file. On a full disk it loses lines, and leaves the study to say why."""

    def format(self, record: logging.LogRecord) -> str:
        return hide_password(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _ToLog(io.TextIOBase):
    """A stream that writes to the study's log."""

    def write(self, written: str) -> int:
        if written.strip():
            log.debug(written.rstrip())
        return len(written)


@contextmanager
def _routed(logger: logging.Logger, handlers: list[logging.Handler], level: int) -> Iterator[None]:
    before = logger.level
    logger.setLevel(level)
    try:
        with mock.patch.multiple(logger, handlers=handlers, propagate=False):
            yield
    finally:
        logger.setLevel(before)


@contextmanager
def terminal_log() -> Iterator[None]:
    with console.fixed_console(), _routed(log, [_ToTerminal(logging.INFO)], logging.DEBUG):
        yield


@contextmanager
def study_log(path: Path) -> Iterator[None]:
    """Whatever the libraries log or print goes to the file alone."""
    file = _LogFile(path, maxBytes=100_000_000, backupCount=200, encoding="utf-8", delay=True)
    file.setFormatter(logging.Formatter("[%(asctime)s] %(levelname)s: %(message)s"))
    with ExitStack() as stack:
        stack.callback(file.close)
        stack.enter_context(_routed(log, [*log.handlers, file], logging.DEBUG))
        for name in _LIBRARIES:
            stack.enter_context(_routed(logging.getLogger(name), [file], logging.WARNING))
        if threading.current_thread() is threading.main_thread():  # or it would silence its caller
            stack.enter_context(redirect_stdout(_ToLog()))
            stack.enter_context(redirect_stderr(_ToLog()))
        try:
            yield
        except Exception:
            log.debug("The study stopped", exc_info=True)
            raise

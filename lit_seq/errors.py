"""Errors, warnings and log messages. They go to standard error, from rank 0 only."""

import contextlib
import functools
import logging
import re
import sys
import warnings
from collections.abc import Iterator

# Control characters except tab and line feed, and the two Unicode bidirectional overrides.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")


class Styled(str):
    """Text whose ANSI escape codes, such as colours, come from lit_seq. `printable` leaves it unchanged."""


def printable(text: str) -> str:
    """Escape the control characters that a terminal would obey, unless the text is `Styled`."""
    return text if isinstance(text, Styled) else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class UserError(ValueError):
    """A mistake in a setting or a file. The message says what is wrong, where, and how to fix it.

    The command line prints it without a traceback and exits with status 2.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class RunError(RuntimeError):
    """A run cannot go on, as when the disk is full. The command line prints it and exits with status 1."""

    def __str__(self) -> str:
        return printable(super().__str__())


def require(condition: object, message: str) -> None:
    """Raise a `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, the one that it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, torch's CPU allocator or a GPU has run out of memory."""
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in ("out of memory", "can't allocate memory", "bad_alloc"))
    return isinstance(error, MemoryError)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with contextlib.suppress(OSError):  # a log that cannot be written never ends a run
            tqdm.write(self.format(record), file=sys.stderr)


@functools.cache
def _logger() -> logging.Logger:
    logger = logging.getLogger("lit_seq")
    logger.setLevel(logger.level or logging.INFO)  # the user may have set it
    logger.addHandler(_AboveProgressBar())
    logger.propagate = False
    return logger


def _is_first_rank() -> bool:
    rank_zero = sys.modules.get("lightning.fabric.utilities.rank_zero")  # an exported model runs without Lightning
    return rank_zero is None or rank_zero.rank_zero_only.rank == 0


def say(text: str) -> None:
    """Log a status message on rank 0. The level of `logging.getLogger("lit_seq")` sets whether it shows."""
    if _is_first_rank():
        _logger().info(printable(text))


def warn(text: str) -> None:
    """Issue a Python warning, on rank 0 only."""
    if _is_first_rank():
        warnings.warn(printable(text), stacklevel=2)


def counted(number: int, noun: str) -> str:
    """Format a number with its singular or plural noun, such as `1 pair` or `29,000 pairs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_notebook() -> bool:
    """Whether this is an interactive Python, where the user wants to go on after an interruption."""
    return hasattr(sys, "ps1")  # IPython and its kernels set it too


def is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook, as opposed to a log file."""
    return sys.stderr.isatty() or in_notebook()

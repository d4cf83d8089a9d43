"""Notes and warnings for the user. They go to standard error, from the first rank only."""

import contextlib
import functools
import logging
import sys
import warnings

from lit_seq.terminal import printable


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
    """An exported model runs without Lightning, and so without ranks."""
    if "lightning" not in sys.modules:
        return True
    from lightning.fabric.utilities.rank_zero import rank_zero_only

    return getattr(rank_zero_only, "rank", 0) == 0


def say(text: str) -> None:
    """Tell the user what is going on. `logging.getLogger("lit_seq")` sets whether it shows."""
    if _is_first_rank():
        _logger().info(printable(text))


def warn(text: str) -> None:
    """Tell the user of something that they may want to mend."""
    if _is_first_rank():
        warnings.warn(printable(text), stacklevel=2)


def counted(number: int, noun: str) -> str:
    """Return such as `1 pair` or `29,000 pairs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_notebook() -> bool:
    """Whether this is an interactive Python, where the user wants to go on after an interruption."""
    return hasattr(sys, "ps1")  # IPython and its kernels set it too


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, as opposed to a log file."""
    return sys.stderr.isatty() or in_notebook()

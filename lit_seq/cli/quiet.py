"""Keeping standard error to what a user of the commands can act on."""

import io
import logging
import sys
import warnings
from typing import Any, TextIO

from lit_seq.terminal import printable

_NOISE = (
    r".*treespec, LeafSpec",
    r"LightningCLI's args parameter",
    r"The number of training batches .* is smaller than the logging interval",
    r"Using `DistributedSampler` with the dataloaders",
    r".*Grad strides do not match bucket view strides",
    r"Starting from v1.9.0, `tensorboardX`",
    r"You have overridden `.*` in `LightningModule`",
    r"The `srun` command is available",
)
# Named one by one, since Lightning resets the level of its top loggers as it is imported.
_CHATTY_LOGGERS = (
    "lightning.fabric.utilities",
    "lightning.pytorch.accelerators",
    "lightning.pytorch.trainer",
    "lightning.pytorch.utilities",
)


class _Log(io.FileIO):
    """A stream whose loss, as under `| head` or on a full disk, never ends a run."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def as_log(stream: TextIO) -> TextIO:
    """Return one of the process's standard streams as a `_Log`, unless something else has taken it over."""
    if stream is None or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    if sys.platform == "win32" and stream.isatty():  # its console shows raw UTF-8 bytes in the wrong code page
        return stream
    stream.flush()
    raw = _Log(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)


def quieten() -> None:
    """Drop the notes and tips of Lightning and torch, and show any other warning once, as one plain line."""
    sys.stderr = as_log(sys.stderr)
    for pattern in _NOISE:
        warnings.filterwarnings("ignore", pattern)
    said = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            print(printable(f"Warning: {message}"), file=sys.stderr)

    warnings.showwarning = show
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)

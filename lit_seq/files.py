"""Users' paths, and writing files so that a crash or a full disk leaves the previous version whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from lit_seq.errors import RunError, require


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether a path is for fsspec, as `s3://bucket/best.ckpt` is."""
    return "://" in os.fspath(path)


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that must be on this machine, with `~` expanded."""
    require(
        not is_url(path), f"{path} is a URL, and only single checkpoints are kept at URLs. Give a path on this machine."
    )
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only when all is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save turns the first into the second
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise RunError(f"Cannot write {path}: {cause.strerror}. Any earlier version of it is whole.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()

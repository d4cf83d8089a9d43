"""Users' paths, and writing files so that a crash or a full disk leaves the previous version whole."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from lit_seq.errors import RunError, require


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether a path is for fsspec, as `s3://bucket/best.ckpt` is."""
    return "://" in os.fspath(path)


def is_pretrained(model: object) -> bool:
    """Whether a model is named as `hf:NAME` or `hf:FOLDER`."""
    return isinstance(model, str | os.PathLike) and os.fspath(model).startswith("hf:") and not is_url(model)


def no_such_model(path: str | os.PathLike[str]) -> str:
    """Word the refusal of a model that does not exist."""
    return f"{path}: not found. Give a checkpoint or a run folder, or hf:NAME for a Hugging Face model."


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


@contextlib.contextmanager
def replacing_together(paths: Sequence[Path]) -> Iterator[list[BinaryIO]]:
    """As `replacing`, for files that must match each other: all of them are replaced, or none."""
    partials = [path.with_name(f".{path.name}.partial") for path in paths]
    try:
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = [stack.enter_context(partial.open("wb")) for partial in partials]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        _move_together(partials, paths)
    except OSError as error:
        names = ", ".join(map(str, paths))
        raise RunError(f"Cannot write {names}: {error.strerror}. Any earlier versions are as they were.") from None
    finally:
        for partial in partials:
            with contextlib.suppress(OSError):
                partial.unlink()


def _move_together(partials: Sequence[Path], paths: Sequence[Path]) -> None:
    """Every old file steps aside before any new one arrives, so not even a killed process leaves old beside new."""
    earlier = {path: path.with_name(f".{path.name}.earlier") for path in paths if path.is_file()}
    with contextlib.ExitStack() as undo:
        for path, aside in earlier.items():
            path.replace(aside)
            undo.callback(aside.replace, path)
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)
            undo.callback(path.unlink)
        undo.pop_all()
    for aside in earlier.values():
        aside.unlink()

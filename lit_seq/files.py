"""Path checks, finding the shipped recipes, and atomic file writes."""

import contextlib
import difflib
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from lit_seq.errors import RunError, UserError, require

_PACKAGE = Path(__file__).parent
_RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel or checkout


def is_url(path: str | os.PathLike[str]) -> bool:
    """Whether a path is for fsspec, as `s3://bucket/best.ckpt` is."""
    return "://" in os.fspath(path)


def is_pretrained(model: object) -> bool:
    """Whether a model is named as `hf:NAME` or `hf:FOLDER`."""
    return isinstance(model, str | os.PathLike) and os.fspath(model).startswith("hf:") and not is_url(model)


def no_such_model(path: str | os.PathLike[str]) -> str:
    """Return the error message for a model path that does not exist."""
    return f"{path}: not found. Give a checkpoint or a run folder, or hf:NAME for a Hugging Face model."


def local_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded. Raise a `UserError` if it is a URL."""
    require(
        not is_url(path), f"{path} is a URL, and only single checkpoints are kept at URLs. Give a path on this machine."
    )
    return Path(path).expanduser()


def recipe_files() -> dict[str, Path]:
    """Map each recipe's name to its file, `configs/<task>/<name>.yaml`."""
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(_RECIPES.glob("*/*.yaml"))}


def find_config(name: str) -> Path:
    """Resolve the value of `--config`: an existing file, or else the name of a shipped recipe."""
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    if file := recipe_files().get(name.removesuffix(".yaml")):
        return file
    nearest = ", ".join(difflib.get_close_matches(name, recipe_files(), 5, 0))
    raise UserError(f"--config {name} is neither a file nor a recipe, such as {nearest}. `lit-seq recipes` lists them.")


@contextlib.contextmanager
def replacing(path: Path, shared: bool = False) -> Iterator[BinaryIO]:
    """Write a file atomically, through a temporary file that is synced and renamed. A replaced file keeps its mode.

    Args:
        path: The file to create or replace.
        shared: Give the temporary file a unique name, because other processes may be writing `path` too.
    """
    with replacing_together([path], shared) as (file,):
        yield file


@contextlib.contextmanager
def replacing_together(paths: Sequence[Path], shared: bool = False) -> Iterator[list[BinaryIO]]:
    """Write several files atomically, like `replacing`: all of them are replaced, or none."""
    names = [f"{path.name[:50]}.{uuid.uuid4().hex[:8]}" if shared else path.name for path in paths]
    partials = [path.with_name(f".{name}.partial") for path, name in zip(paths, names, strict=True)]
    try:
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(_create_like(*pair)) for pair in zip(partials, paths, strict=True)]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        if len(paths) == 1:
            _replace(partials[0], paths[0])
        else:
            _move_together(partials, paths)
    except (OSError, RuntimeError) as error:  # torch.save wraps an OSError in a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        failed = ", ".join(map(str, paths))
        raise RunError(f"Cannot write {failed}: {cause.strerror}. Any earlier version is whole.") from None
    finally:
        for partial in partials:
            with contextlib.suppress(OSError):
                partial.unlink()


@contextlib.contextmanager
def _create_like(new: Path, old: Path) -> Iterator[BinaryIO]:
    """Open the file `new`. If `old` exists, `new` gets its owner and mode before anything is written."""
    status = old.stat() if old.exists() else None
    new.unlink(missing_ok=True)  # a killed process may have left it
    with open(new, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if status else 0o666)) as file:
        if status:
            for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                with contextlib.suppress(AttributeError, OSError):  # Windows has no chown, and it may need root
                    os.chown(new, *owner)
            with contextlib.suppress(OSError):  # some file systems have no modes
                new.chmod(stat.S_IMODE(status.st_mode))
        yield file


def _replace(new: Path, old: Path) -> None:
    """Rename `new` over `old`. On Windows, retry for ten seconds while a reader or a virus scanner has it open."""
    if sys.platform == "win32":
        for _ in range(100):
            with contextlib.suppress(PermissionError):
                new.replace(old)
                return
            time.sleep(0.1)
    new.replace(old)


def _move_together(partials: Sequence[Path], paths: Sequence[Path]) -> None:
    """Rename `partials` to `paths`. All old files are moved away first, so a crash never leaves old and new mixed."""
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

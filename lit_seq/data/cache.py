"""The on-disk cache of prepared data. An entry is named by a hash of all its inputs, so it is never stale."""

import functools
import hashlib
import io
import json
import os
import shutil
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from lit_seq.errors import UserError

_LAYOUT = 5  # the cache's format version: raise it when the same inputs would be read or prepared differently
_SIZES = "sizes.json"


def cache_folder() -> Path:
    """Return `$LIT_SEQ_CACHE`, or else `lit_seq` in the user's cache folder."""
    chosen = os.environ.get("LIT_SEQ_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "lit_seq"
    return Path(chosen).expanduser()


def hash_of(inputs: object) -> str:
    """Hash JSON-serialisable values. Checkpoints hold such hashes of their data, so the result must never change."""
    return hashlib.sha256(json.dumps([1, inputs], sort_keys=True).encode()).hexdigest()[:24]


@functools.cache
def code_version(path: Path) -> str:
    """Hash a Python file, or a folder of them. Put the hash in a cache key, so that editing the code invalidates it."""
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def cached(kind: str, inputs: object, write: Callable[[Path], object]) -> Path:
    """Return the cache folder for `inputs`. On a cache miss, first call `write` to fill it.

    The folder is created atomically, so that processes on one or many hosts can ask for it at once.
    """
    entry = cache_folder() / f"{kind}-{hash_of([_LAYOUT, inputs])}"
    if _is_intact(entry):
        return entry
    partial = entry.with_name(f"{entry.name}.partial-{socket.gethostname()}")  # a lock may not reach other hosts
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_name(f"{entry.name}.lock")):
            if not _is_intact(entry):
                _fill(partial, entry, write)
    except OSError as error:
        if not _is_intact(entry):
            raise UserError(
                f"Cannot write prepared data to {entry.parent}: {error.strerror or error}. "
                "Set LIT_SEQ_CACHE to another folder."
            ) from None
    return entry


def cached_array(kind: str, inputs: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array that `compute` returns, memory-mapped from the cache."""
    folder = cached(kind, inputs, lambda folder: save_array(folder / "array.npy", compute()))
    return np.load(folder / "array.npy", mmap_mode="r")


def cached_json(kind: str, inputs: object, compute: Callable[[], Any]) -> Any:
    """Return the JSON-serialisable result of `compute`, from the cache."""
    folder = cached(kind, inputs, lambda folder: (folder / "values.json").write_text(json.dumps(compute())))
    return json.loads((folder / "values.json").read_text())


def save_array(path: Path, array: np.ndarray) -> None:
    """Save an array as `np.save` does, but let a full disk raise an `OSError` that names the cause."""
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def _sizes(entry: Path) -> dict[str, int]:
    files = (file for file in entry.rglob("*") if file.is_file() and file.name != _SIZES)
    return {file.relative_to(entry).as_posix(): file.stat().st_size for file in files}


def _is_intact(entry: Path) -> bool:
    """Whether an entry has all its files at full size. A cluster's scratch purge or a power cut may remove some."""
    try:
        return json.loads((entry / _SIZES).read_text()).items() <= _sizes(entry).items()
    except (OSError, ValueError):
        return False


def _fill(partial: Path, entry: Path, write: Callable[[Path], object]) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        write(partial)
        (partial / _SIZES).write_text(json.dumps(_sizes(partial)))
        if entry.exists() and not _is_intact(entry):
            shutil.rmtree(entry)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)

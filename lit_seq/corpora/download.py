"""Fetch a standard corpus, checked against its hashes."""

import gzip
import hashlib
import os
import shlex
import sys
import urllib.error
import urllib.request
import uuid
import zlib
from http.client import HTTPException
from pathlib import Path

from tqdm import tqdm

from lit_seq.corpora.catalogue import CORPORA, ORIGIN, Corpus, File
from lit_seq.errors import UserError, require

__all__ = ["CORPORA", "download"]

MIRROR_VARIABLE = "LIT_SEQ_MIRROR"
_CHUNK_BYTES = 1 << 16


def download(name: str, out: str | Path | None = None, timeout: float = 30) -> Path:
    """Download a standard corpus, then print its licence, its credit and the command that trains on it.

    Files that are already there and right are kept, so an interrupted download continues. The environment variable
    `LIT_SEQ_MIRROR` replaces `https://raw.githubusercontent.com` in every address.

    Args:
        name: `multi30k`, `multi30k-tok`, `ptb`, `wikitext-2` or `tinyshakespeare`.
        out: The folder for its files. By default, `data/NAME`.
        timeout: Seconds to wait for a silent server.

    Returns:
        The folder.

    Raises:
        UserError: If a file cannot be fetched or written, has the wrong hash, or would replace a different one.
    """
    require(name in CORPORA, f"There is no corpus named {name!r}. Choose from: {', '.join(CORPORA)}.")
    require(0 < timeout < float("inf"), f"timeout must be a positive number of seconds, not {timeout}.")
    origin = (os.environ.get(MIRROR_VARIABLE) or ORIGIN).rstrip("/")
    require(
        origin.startswith(("http://", "https://")),
        f"{MIRROR_VARIABLE} must start with http:// or https://, but is {origin!r}.",
    )
    corpus = CORPORA[name]
    folder = Path("data", name) if out is None else Path(out).expanduser()
    try:
        missing = [file for file in corpus.files if not _is_present(file, folder)]
        folder.mkdir(parents=True, exist_ok=True)
        for file in missing:
            _save(file, _fetch(file, f"{origin}/{corpus.location}/{file.remote}", timeout), folder)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}. Choose another with --out.") from error
    print(
        f"{corpus.description}\n"
        f"In {folder}: {len(missing)} downloaded, {len(corpus.files) - len(missing)} already there, all checked.\n"
        f"Licence: {corpus.licence}\n"
        f"Credit: {corpus.credit}\n\n"
        f"Train on it with:\n  {_fit_command(name, corpus, folder)}",
        file=sys.stderr,
    )
    return folder


def _is_right(file: File, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == file.sha256


def _is_present(file: File, folder: Path) -> bool:
    """Return whether `folder` already has `file`. Something else of that name is the user's, and stops the download."""
    path = folder / file.name
    if not os.path.lexists(path):
        return False
    require(
        path.is_file() and path.stat().st_size == file.size and _is_right(file, path.read_bytes()),
        f"{path} already exists, and is not the corpus's file. Move it away, or choose another folder with --out.",
    )
    return True


def _fetch(file: File, address: str, timeout: float) -> bytes:
    """Return the checked content of `file`. The largest is 11 MB, so it is held in memory."""
    content = bytearray()
    try:
        with (
            urllib.request.urlopen(address, timeout=timeout) as response,
            tqdm(desc=file.name, total=file.size, unit="B", unit_scale=True, file=sys.stderr) as progress,
        ):
            stream = gzip.GzipFile(fileobj=response) if file.remote.endswith(".gz") else response
            while len(content) <= file.size and (chunk := stream.read(_CHUNK_BYTES)):
                content += chunk
                progress.update(len(chunk))
    except (OSError, EOFError, ValueError, HTTPException, zlib.error) as error:
        raise UserError(
            f"Cannot download {address}: {_explain(error, timeout)}. "
            f"Check the connection and try again, or set {MIRROR_VARIABLE} to a mirror of {ORIGIN}."
        ) from error
    require(
        _is_right(file, bytes(content)),
        f"{address} does not match its SHA-256 hash, and was not saved. "
        "The transfer broke off, or a proxy or mirror sent something else. Try again.",
    )
    return bytes(content)


def _explain(error: Exception, timeout: float) -> str:
    """Return the cause of a failed transfer in a few words."""
    if isinstance(error, urllib.error.HTTPError):
        return f"the server answered {error.code} {error.reason}"
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    return f"no answer for {timeout:g} seconds" if isinstance(cause, TimeoutError) else str(cause)


def _save(file: File, content: bytes, folder: Path) -> None:
    """Write `file` whole or not at all."""
    draft = folder / f".{file.name}.{uuid.uuid4().hex}.part"
    try:
        draft.write_bytes(content)
        draft.replace(folder / file.name)
    finally:
        draft.unlink(missing_ok=True)


def _fit_command(name: str, corpus: Corpus, folder: Path) -> str:
    words = ["lit-seq", "fit", "--config", corpus.recipe]
    for split, path in corpus.splits.items():
        words += [f"--data.{split}", str(folder / path)]
    if corpus.languages:
        words += ["--data.source", corpus.languages[0], "--data.target", corpus.languages[1]]
    return shlex.join([*words, "--out", f"runs/{name}"])

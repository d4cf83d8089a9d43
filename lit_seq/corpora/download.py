"""Fetch a standard corpus, checked against its hashes."""

import functools
import gzip
import hashlib
import os
import shlex
import sys
import tomllib
import zlib
from pathlib import Path
from typing import Any

import requests
from tqdm import tqdm

from lit_seq.errors import RunError, UserError, causes, printable, require
from lit_seq.files import local_path, replacing
from lit_seq.part import Positive, checked

ORIGIN = "https://raw.githubusercontent.com"
MIRROR_VARIABLE = "LIT_SEQ_MIRROR"


@functools.cache
def catalogue() -> dict[str, dict[str, Any]]:
    """Return the entries of catalogue.toml by name."""
    return tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))


@checked
def download(name: str, out: str | Path | None = None, timeout: Positive[float] = 30) -> Path:
    """Download a standard corpus, and return its folder. Print its licence, its credit and how to train on it.

    Files that are already there and right are kept, so an interrupted download continues. The environment variable
    `LIT_SEQ_MIRROR` replaces `https://raw.githubusercontent.com` in every address.

    Args:
        name: `multi30k`, `multi30k-tok`, `ptb`, `wikitext-2` or `tinyshakespeare`.
        out: The folder for its files. By default, `data/NAME`.
        timeout: Seconds to wait for a silent server.
    """
    require(name in catalogue(), f"There is no corpus named {name!r}. Choose from: {', '.join(catalogue())}.")
    origin = (os.environ.get(MIRROR_VARIABLE) or ORIGIN).rstrip("/")
    require(
        origin.startswith(("http://", "https://")),
        f"{MIRROR_VARIABLE} must start with http:// or https://, but is {origin!r}.",
    )
    corpus = catalogue()[name]
    folder = Path("data", name) if out is None else local_path(out)
    try:
        missing = [file for file in corpus["files"] if not _is_present(folder / file["name"], file["sha256"])]
        folder.mkdir(parents=True, exist_ok=True)
        for file in missing:
            content = _fetch(f"{origin}/{corpus['location']}/{file['remote']}", file["sha256"], timeout)
            with replacing(folder / file["name"], shared=True) as stream:
                stream.write(content)
    except (OSError, RunError) as error:
        cause = next(cause.strerror for cause in causes(error) if isinstance(cause, OSError))
        raise UserError(f"Cannot write to {folder}: {cause}. Choose another with --out.") from None

    command = ["lit-seq", "fit", "--config", corpus["recipe"]]
    for split, path in corpus["splits"].items():
        command += [f"--data.{split}", str(folder / path)]
    for side, language in corpus.get("languages", {}).items():
        command += [f"--data.{side}", language]
    summary = (
        f"{corpus['description']}\n"
        f"In {folder}: {len(missing)} downloaded, {len(corpus['files']) - len(missing)} already there, all checked.\n"
        f"Licence: {corpus['licence']}\n"
        f"Credit: {corpus['credit']}\n\n"
        f"Train on it with:\n  {shlex.join(command)} --out runs/{name}"
    )
    print(printable(summary), file=sys.stderr)
    return folder


def _is_present(path: Path, sha256: str) -> bool:
    """Return whether the file is there. Another file of that name is the user's, and is refused."""
    if not os.path.lexists(path):
        return False
    require(
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256,
        f"{path} already exists, and is not the corpus's file. Move it away, or choose another folder with --out.",
    )
    return True


def _fetch(url: str, sha256: str, timeout: float) -> bytes:
    """Return a file's content, decompressed and checked. The corpora are small enough to hold in memory."""
    try:
        with requests.get(url, timeout=timeout, stream=True) as response:
            response.raise_for_status()
            content = b"".join(tqdm(response.iter_content(1000), desc=url.rpartition("/")[2], unit="kB"))
        if url.endswith(".gz"):
            content = gzip.decompress(content)
    except (requests.RequestException, gzip.BadGzipFile, EOFError, zlib.error) as error:
        *_, first = causes(error)
        cause = f"no answer for {timeout:g} seconds" if isinstance(first, TimeoutError) else first
        raise UserError(
            f"Cannot download {url}: {cause}. "
            f"Check the connection and try again, or set {MIRROR_VARIABLE} to a mirror of {ORIGIN}."
        ) from error
    require(
        hashlib.sha256(content).hexdigest() == sha256,
        f"{url} does not match its SHA-256 hash, and was not saved. "
        "The transfer broke off, or a proxy or mirror sent something else. Try again.",
    )
    return content

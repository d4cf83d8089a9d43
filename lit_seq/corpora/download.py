"""Fetch a standard corpus, checked against its hashes."""

import functools
import gzip
import os
import shlex
import sys
import tomllib
import zlib
from pathlib import Path
from typing import NamedTuple

from lit_seq.errors import UserError, causes, require
from lit_seq.files import local_path
from lit_seq.terminal import printable

ORIGIN = "https://raw.githubusercontent.com"
MIRROR_VARIABLE = "LIT_SEQ_MIRROR"


class Corpus(NamedTuple):
    """An entry of catalogue.toml.

    Attributes:
        description: What it is, in a line.
        location: Its folder under `ORIGIN`, pinned to a commit.
        files: Each file's `name` on the user's disk, its `remote` name, and its `sha256` once decompressed.
        licence: The terms of its use.
        credit: Who made it.
        recipe: The recipe to train on it first.
        splits: Each split's file or prefix, by the name of its `--data` flag.
        languages: The `source` and the `target`, for a parallel corpus.
    """

    description: str
    location: str
    files: list[dict[str, str]]
    licence: str
    credit: str
    recipe: str
    splits: dict[str, str]
    languages: dict[str, str] | None = None


@functools.cache
def catalogue() -> dict[str, Corpus]:
    """Return the corpora by name."""
    entries = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
    return {name: Corpus(**entry) for name, entry in entries.items()}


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
    require(name in catalogue(), f"There is no corpus named {name!r}. Choose from: {', '.join(catalogue())}.")
    require(0 < timeout < float("inf"), f"timeout must be a positive number of seconds, not {timeout}.")
    origin = (os.environ.get(MIRROR_VARIABLE) or ORIGIN).rstrip("/")
    require(
        origin.startswith(("http://", "https://")),
        f"{MIRROR_VARIABLE} must start with http:// or https://, but is {origin!r}.",
    )
    corpus = catalogue()[name]
    folder = Path("data", name) if out is None else local_path(out)
    try:
        missing = [file for file in corpus.files if not _is_present(folder / file["name"], file["sha256"])]
        folder.mkdir(parents=True, exist_ok=True)
        for file in missing:
            _fetch(f"{origin}/{corpus.location}/{file['remote']}", folder / file["name"], file["sha256"], timeout)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}. Choose another with --out.") from error
    summary = (
        f"{corpus.description}\n"
        f"In {folder}: {len(missing)} downloaded, {len(corpus.files) - len(missing)} already there, all checked.\n"
        f"Licence: {corpus.licence}\n"
        f"Credit: {corpus.credit}\n\n"
        f"Train on it with:\n  {_fit_command(name, corpus, folder)}"
    )
    print(printable(summary), file=sys.stderr)
    return folder


def _is_present(path: Path, sha256: str) -> bool:
    """Return whether the file is there. Another of that name is the user's, which pooch would overwrite."""
    import pooch

    if not os.path.lexists(path):
        return False
    require(
        path.is_file() and pooch.file_hash(str(path)) == sha256,
        f"{path} already exists, and is not the corpus's file. Move it away, or choose another folder with --out.",
    )
    return True


def _fetch(address: str, path: Path, sha256: str, timeout: float) -> None:
    """Save the file whole and checked, or not at all."""
    import pooch
    import requests

    def transfer(url: str, draft: str, _: object) -> None:
        Path(draft).unlink()  # pooch makes it with mode 600, which would hide a shared corpus from other users
        try:
            pooch.HTTPDownloader(progressbar=True, timeout=timeout)(url, draft, None)
            if url.endswith(".gz"):  # pooch.Decompress would keep the archive, and check that and not the text
                Path(draft).write_bytes(gzip.decompress(Path(draft).read_bytes()))
        except (requests.RequestException, gzip.BadGzipFile, EOFError, zlib.error) as error:
            *_, first = causes(error)
            cause = f"no answer for {timeout:g} seconds" if isinstance(first, TimeoutError) else first
            raise UserError(
                f"Cannot download {url}: {cause}. "
                f"Check the connection and try again, or set {MIRROR_VARIABLE} to a mirror of {ORIGIN}."
            ) from error

    print(path.name, file=sys.stderr)
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True  # it would print the path with any escape codes in it
    try:
        pooch.retrieve(address, sha256, path.name, path.parent, downloader=transfer)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"{address} does not match its SHA-256 hash, and was not saved. "
            "The transfer broke off, or a proxy or mirror sent something else. Try again."
        ) from error
    finally:
        logger.disabled = was_disabled


def _fit_command(name: str, corpus: Corpus, folder: Path) -> str:
    words = ["lit-seq", "fit", "--config", corpus.recipe]
    for split, path in corpus.splits.items():
        words += [f"--data.{split}", str(folder / path)]
    for side, language in (corpus.languages or {}).items():
        words += [f"--data.{side}", language]
    return shlex.join([*words, "--out", f"runs/{name}"])

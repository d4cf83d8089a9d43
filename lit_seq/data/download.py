"""Fetch a standard corpus, checked against its hashes."""

import functools
import gzip
import hashlib
import io
import json
import os
import shlex
import sys
import tarfile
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
    """Return the entries of corpora.toml by name."""
    return tomllib.loads(Path(__file__).with_name("corpora.toml").read_text("utf-8"))


@checked
def download(name: str, out: str | Path | None = None, timeout: Positive[float] = 30) -> Path:
    """Download a standard corpus, and return its folder. Print its licence, its credit and how to train on it.

    Existing files with the right checksum are kept, so an interrupted download resumes. The environment variable
    `LIT_SEQ_MIRROR` replaces `https://raw.githubusercontent.com` in every address.

    Args:
        name: The corpus. For translation, `multi30k`, `multi30k-tok`, `sorbian`, `americasnlp` or `mafand-en-yor`. For
            pronunciation, `sigmorphon-g2p`. For language models, `ptb`, `wikitext-2` or `tinyshakespeare`.
        out: The folder for the corpus's files. By default, `data/NAME`.
        timeout: Seconds to wait for a server that does not respond.
    """
    require(name in catalogue(), f"There is no corpus named {name!r}. Choose from: {', '.join(catalogue())}.")
    origin = (os.environ.get(MIRROR_VARIABLE) or ORIGIN).rstrip("/")
    require(
        origin.startswith(("http://", "https://")),
        f"{MIRROR_VARIABLE} must start with http:// or https://, but is {origin!r}.",
    )
    corpus = catalogue()[name]
    folder = Path("data", name) if out is None else local_path(out)
    fetch = functools.cache(_fetch)  # several files may come from one address
    try:
        missing = [file for file in corpus["files"] if not _is_present(folder / file["name"], file["sha256"])]
        for file in missing:
            (folder / file["name"]).parent.mkdir(parents=True, exist_ok=True)
            url = f"{origin}/{corpus['location']}/{file['remote']}"
            content = fetch(url, timeout).get(file.get("member"), b"")
            require(
                hashlib.sha256(content).hexdigest() == file["sha256"],
                f"{url} does not match its SHA-256 hash, and {file['name']} was not saved. "
                "The transfer broke off, or a proxy or mirror sent something else. Try again.",
            )
            with replacing(folder / file["name"], shared=True) as stream:
                stream.write(content)
    except (OSError, RunError) as error:
        cause = next(cause.strerror for cause in causes(error) if isinstance(cause, OSError))
        raise UserError(f"Cannot write to {folder}: {cause}. Choose another with --out.") from None

    command = ["lit-seq", "fit", "--config", corpus["recipe"]]
    for flag, value in _in_folder(corpus["data"], folder).items():
        command += [f"--data.{flag}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
    summary = (
        f"{corpus['description']}\n"
        f"In {folder}: {len(missing)} downloaded, {len(corpus['files']) - len(missing)} already there, all checked.\n"
        f"Licence: {corpus['licence']}\n"
        f"Credit: {corpus['credit']}\n\n"
        f"Train on it with:\n  {shlex.join(command)} --out runs/{name}"
    )
    print(printable(summary), file=sys.stderr)
    return folder


def _in_folder(flags: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a corpus's --data flags, with the folder before each path."""
    if "pairs" in flags:
        return flags | {"pairs": [_in_folder(pair, folder) for pair in flags["pairs"]]}
    return flags | {split: str(folder / flags[split]) for split in ("train", "valid", "test") if split in flags}


def _is_present(path: Path, sha256: str) -> bool:
    """Return whether the file exists. Raise a `UserError` if its hash differs, since it is then the user's own file."""
    if not os.path.lexists(path):
        return False
    require(
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256,
        f"{path} already exists, and is not the corpus's file. Move it away, or choose another folder with --out.",
    )
    return True


def _fetch(url: str, timeout: float) -> dict[str | None, bytes]:
    """Return a tar archive's files by base name, or another file's content under `None`. All is held in memory."""
    try:
        with requests.get(url, timeout=timeout, stream=True) as response:
            response.raise_for_status()
            content = b"".join(tqdm(response.iter_content(1000), desc=url.rpartition("/")[2], unit="kB"))
        if url.endswith((".gz", ".tgz")):
            content = gzip.decompress(content)
        if not url.endswith((".tar.gz", ".tgz")):
            return {None: content}
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            streams = {Path(member.name).name: archive.extractfile(member) for member in archive if member.isfile()}
            return {name: stream.read() for name, stream in streams.items() if stream}
    except (requests.RequestException, gzip.BadGzipFile, EOFError, zlib.error, tarfile.TarError) as error:
        *_, root_cause = causes(error)
        cause = f"no answer for {timeout:g} seconds" if isinstance(root_cause, TimeoutError) else root_cause
        raise UserError(
            f"Cannot download {url}: {cause}. "
            f"Check the connection and try again, or set {MIRROR_VARIABLE} to a mirror of {ORIGIN}."
        ) from error

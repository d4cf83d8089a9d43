"""Opening a command's `-o` file safely: it overwrites no input, and its extension matches its format."""

import bz2
import contextlib
import gzip
import lzma
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from lit_seq.errors import UserError, require
from lit_seq.files import is_pretrained, is_url, local_path, replacing

Name = str | os.PathLike[str]

_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gz": lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    "bz2": lambda file: bz2.BZ2File(file, "wb"),
    "xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}
_BINARY = ("npy", "ckpt")
_PLAIN_TEXT = ("txt", "md")  # extensions that suit any text format
_SYNONYMS = {"ndjson": "jsonl", "htm": "html"}
# Extensions that are also two-letter language codes, such as `.br` and `.pt`, are left out.
_FORMATS = {
    *_BINARY,
    *_COMPRESSORS,
    *("csv", "tsv", "jsonl", "json", "html", "xml", "yaml", "yml", "toml", "conll", "conllu"),
    *("xlsx", "xlsm", "xlsb", "xls", "ods", "parquet", "arrow", "feather", "sqlite", "db"),
    *("tmx", "xlf", "xliff", "po", "pot", "mo", "srt", "vtt", "docx", "doc", "odt", "rtf", "pptx", "epub", "pdf"),
    *("tex", "svg", "png", "jpg", "jpeg", "npz", "pkl", "pickle", "h5", "hdf5", "pth", "safetensors", "onnx"),
    *("zip", "7z", "rar", "tar", "tgz", "zst", "zstd", "lz4", "lzma", "gzip", "bzip2"),
}
SAMPLES_FILE = "samples.json"
_RUN_FILES = ("*.ckpt", "config.yaml", "metrics.csv", SAMPLES_FILE, ".lock")
_EXPORT_FILES = (  # ours, CTranslate2's and Hugging Face's
    *("*.ckpt", "*.bin", "*.safetensors", "*.index.json", "*config.json", "lit_seq.json", "README.md"),
    *("*.model", "*.spm", "*.vocab", "*vocab*.json", "vocab.txt", "merges.txt", "*token*.json", "*.jinja"),
    *("source/*", "target/*"),
)


def named_format(name: Name) -> str:
    """Return a file's extension in lower case, ignoring a compression suffix: `csv` for `scores.CSV.gz`."""
    path = Path(name)
    extension = _extension(Path(path.stem) if _extension(path) in _COMPRESSORS else path)
    return _SYNONYMS.get(extension, extension)


@contextlib.contextmanager
def open_output(
    name: Name, form: str, inputs: Iterable[Name | None], languages: Collection[str] = ()
) -> Iterator[IO[bytes]]:
    """Open an output file for an atomic write. A name that ends in `.gz`, `.bz2` or `.xz` is compressed.

    Args:
        name: The file, or `-` for standard output.
        form: The format that will be written, such as `text` or `csv`. Another format's extension is refused.
        inputs: The files and models that the command reads, with `-` for standard input. None may be overwritten.
        languages: Language codes to accept as extensions although they look like formats, such as `tar` for Rarámuri.
    """
    if name == "-":
        _refuse_inputs("Standard output", _status(sys.stdout), inputs)
        yield sys.stdout.buffer
        return
    path = local_path(name)
    require(not (path.is_dir() or os.fspath(name).endswith("/")), f"{name} is a folder. Give a file to write.")
    existing = _status(path)
    _refuse_inputs(str(path), existing, inputs)
    if named_format(path) not in languages:
        _refuse_other_format(path, form)
    with contextlib.ExitStack() as stack:
        is_redirected = any(_same(existing, _status(stream)) for stream in (sys.stdout, sys.stderr))
        if existing and (is_redirected or not stat.S_ISREG(existing.st_mode)):  # a pipe, a device or /dev/stdout
            file: IO[bytes] = stack.enter_context(path.open("ab"))
        else:
            target = Path(os.path.realpath(path))
            is_writable = os.access(target.parent, os.W_OK) and target.parent.is_dir()
            require(is_writable, f"Cannot write {name}: the folder {target.parent} is missing or read-only.")
            require(not existing or os.access(target, os.W_OK), f"{name} is read-only. Write to another file.")
            stack.enter_context(_exiting_on_sigterm())
            file = stack.enter_context(replacing(target, shared=True))
        if compress := _COMPRESSORS.get(_extension(path)):
            file = stack.enter_context(compress(file))
        yield file


def make_folder(folder: Path) -> None:
    """Make sure that the folder of `--out` exists and can be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    require(os.access(folder, os.W_OK), f"{folder} is read-only. Choose another --out.")


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that cleanup runs and a half-written file is removed."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _extension(path: Path) -> str:
    return path.suffix[1:].lower()


def _refuse_other_format(path: Path, form: str) -> None:
    named = named_format(path)
    if form in _BINARY:
        fits = named == form or named not in (*_FORMATS, *_PLAIN_TEXT)
        fits &= _extension(path) not in _COMPRESSORS
        require(fits, f"{path} is named as another format than the uncompressed .{form} that is written. Rename it.")
        return
    is_packed = named in ("br", "z", "lz", "sz") and named_format(path.stem) in (*_FORMATS, *_PLAIN_TEXT)  # not Breton
    usual = ".txt (a table read with --column can be .csv or .tsv)" if form == "text" else f".{form}"
    require(
        named == form or not (named in _FORMATS or is_packed),
        f"{path} is named as a .{named} file, but the output is {form}. Name it {usual}, perhaps with .gz after it.",
    )


def _refuse_inputs(name: str, output: os.stat_result | None, inputs: Iterable[Name | None]) -> None:
    """Refuse an output that is also an input. Inodes are compared, so links and other paths are caught too."""
    if output is None or not stat.S_ISREG(output.st_mode):
        return
    for given in filter(None, inputs):
        status = _status(sys.stdin if given == "-" else Path(given).expanduser())
        require(not _same(output, status), f"{name} is also an input. Write to another file.")
        is_own = any(_same(output, _status(file)) for file in _model_files(given))
        require(not is_own, f"{name} is one of the files of {given}. Write to another file.")


def _model_files(model: Name) -> Iterator[Path]:
    """Yield the files of a run folder, of the run that holds a checkpoint, of an export or of an `hf:` model."""
    if is_url(model):
        return
    path = Path(os.fspath(model).removeprefix("hf:")).expanduser()
    if is_pretrained(model) and not path.is_dir():
        with contextlib.suppress(ImportError):
            from huggingface_hub.constants import HF_HUB_CACHE

            repository = path.as_posix().partition("@")[0].replace("/", "--")
            yield from Path(HF_HUB_CACHE, f"models--{repository}").rglob("*")
        return
    folder = path if path.is_dir() else Path(os.path.realpath(path)).parent
    is_run = (folder / "metrics.csv").exists() and (folder / "config.yaml").exists()
    if is_run or path.is_dir():
        for pattern in _RUN_FILES if is_run else _EXPORT_FILES:
            yield from folder.glob(pattern)


def _status(file: Any) -> os.stat_result | None:
    """Return the `stat` result of a path or a standard stream, or None if there is no file behind it."""
    try:
        return file.stat() if isinstance(file, Path) else os.fstat(file.buffer.fileno())
    except (AttributeError, OSError, ValueError):
        return None


def _same(first: os.stat_result | None, second: os.stat_result | None) -> bool:
    return first is not None and second is not None and os.path.samestat(first, second)

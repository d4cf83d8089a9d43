"""Lines of text from a file or a stream, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from lit_seq.errors import UserError, require
from lit_seq.readers.formats import find_binary_format

MAX_LINE = 200_000_000  # characters; twice text8, a whole corpus on one line
MAX_RECORD = 10_000_000  # characters in a table's row or a JSON object, which grow when parsed
MAX_INPUT_LINE = 1_000_000  # characters in a line that a command answers, and about the most in a block of them

_CHUNK = 1 << 18
# xopen trusts the name over the content, so it fails on a .gz that a browser has unpacked, and on text like "BZh9".
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # UTF-32's mark starts with UTF-16's
_OPTION = "`encoding` (--data.encoding when training, otherwise --encoding)"


def read_lines(file: str | Path | BinaryIO, encoding: str | None = None, *, longest: int = MAX_LINE) -> Iterator[str]:
    """Stream a file's lines, without their line ends.

    Args:
        file: A path or a binary stream, plain or compressed with gzip, bzip2 or xz. It is read once, so a pipe works.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
        longest: The most characters that a line may hold.

    Raises:
        UserError: If the file is missing, damaged or not text in that encoding, or a line is too long.
    """
    return chain.from_iterable(_split(file, encoding, longest))


def read_blocks(file: str | Path | BinaryIO, encoding: str | None = None, most: int = 2048) -> Iterator[list[str]]:
    """Stream the lines in lists of at most `most`. From a terminal or a pipe, no whole line is kept waiting."""
    may_stall = not Path(file).is_file() if isinstance(file, str | Path) else file.isatty() or not file.seekable()
    block: list[str] = []
    for lines in _split(file, encoding, MAX_INPUT_LINE):
        block += lines
        is_due = may_stall or sum(map(len, block)) > MAX_INPUT_LINE
        ready = len(block) if is_due else len(block) - len(block) % most
        yield from (block[start : start + most] for start in range(0, ready, most))
        del block[:ready]
    if block:
        yield block


def read_text(file: str | Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Stream a file's text in pieces as they arrive, without the byte-order mark and with LF as the line end.

    A `TextIOWrapper` cannot say what has arrived without waiting for more. And it either breaks at a stray CR, which
    shifts one side of a corpus against the other, or reads what Excel saves for the Macintosh as one line.
    """
    name, chunks = _name(file), read_bytes(file)
    line, end = 1, ""  # the end is LF, unless the first piece that ends any line has only CR
    try:
        encoding, head = _choose_encoding(next(chunks), encoding or "utf-8", name)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=False)
        for chunk in chain([head], chunks, [None]):
            text = decoder.decode(chunk or b"", final=chunk is None)
            end = end or next((mark for mark in "\n\r" if mark in text), "")
            require(end != "\r" or "\n" not in text, f"{name} ends lines first with CR, then with LF. Use only one.")
            text = text.replace("\r" if end == "\r" else "\r\n", "\n")
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        text = error.object[: error.start].decode(str(encoding), "replace")
        line += text.count("\n") or text.count(end or "\r")
        raise UserError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {encoding}. If the file is "
            f"text, save it as UTF-8, or name its encoding, such as cp1252 or gb18030, with {_OPTION}."
        ) from None
    except (LookupError, UnicodeError) as error:
        raise UserError(f"{name}: {error}. Set {_OPTION} to one such as cp1252 or utf-16-le.") from None


def read_bytes(file: str | Path | BinaryIO) -> Iterator[bytes]:
    """Stream a file's bytes as they arrive, decompressed. There is always a first piece, if only an empty one."""
    try:
        with ExitStack() as stack:
            opened: Any = stack.enter_context(Path(file).open("rb")) if isinstance(file, str | Path) else file
            stream: Any = io.BufferedReader(getattr(opened, "raw", opened), _CHUNK)
            stack.callback(stream.detach)  # the caller's stream stays open
            head = stream.peek()
            for magic, decompress in _COMPRESSIONS.items():
                if re.match(magic, head):
                    stream = stack.enter_context(io.BufferedReader(decompress(stream), _CHUNK))
            yield from iter(stream.read1, b"") if head and stream.peek() else [b""]
    except FileNotFoundError:
        raise UserError(f"{_name(file)}: file not found. Check the path.") from None
    except IsADirectoryError:
        raise UserError(f"{_name(file)} is a folder. Name a file in it.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{_name(file)} cannot be read: {error.strerror}.") from None
        raise UserError(f"{_name(file)} is damaged or cut short ({error}). Copy or download it again.") from None


def _split(file: str | Path | BinaryIO, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """Yield the lines that each piece of a file completes."""
    count = size = 0
    pieces: list[str] = []  # of the unfinished line, which has `size` characters
    for text in read_text(file, encoding):
        first, *lines = text.split("\n")
        pieces.append(first)
        if (size := size + len(first)) > longest:
            place = f"{_name(file)}, line {count + 1}"
            raise UserError(f"{place}: longer than the limit of {longest:,} characters. Break it into shorter lines.")
        if lines:
            lines.insert(0, "".join(pieces))
            pieces = [lines.pop()]
            count, size = count + len(lines), len(pieces[0])
            yield lines
    if size:
        pieces = ["".join(pieces).removesuffix("\r")]
        yield pieces


def _choose_encoding(head: bytes, encoding: str, name: str) -> tuple[str, bytes]:
    """Return the codec for a file that starts with `head`, and `head` without any byte-order mark."""
    for marked in _MARKED:
        if head.startswith(mark := "\ufeff".encode(marked)):
            return marked, head.removeprefix(mark)
    if found := find_binary_format(head, name):
        raise found.refusal(name)
    require(
        0 in "\n".encode(encoding) or head.count(0) < max(8, len(head) // 20),
        f"{name} is full of NUL bytes: it is a binary file, or UTF-16 without a byte-order mark. "
        f"If it is text, set {_OPTION} to utf-16-le or utf-16-be.",
    )
    # One option serves all of a run's files, and a one-byte codec would garble the UTF-8 ones without an error.
    is_one_byte = len("é€あ".encode().decode(encoding, "replace")) == 8
    as_utf8 = codecs.utf_8_decode(head, "surrogateescape")[0]
    is_utf8 = is_one_byte and not as_utf8.isascii() and not re.search("[\udc80-\udcff]", as_utf8)
    return "utf-8" if is_utf8 else encoding, head


def _name(file: str | Path | BinaryIO) -> str:
    return str(file if isinstance(file, str | Path) else getattr(file, "name", "The input"))

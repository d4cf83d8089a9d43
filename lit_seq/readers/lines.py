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
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from lit_seq.errors import UserError, require

MAX_LINE = 200_000_000  # characters; twice text8, a whole corpus on one line
MAX_RECORD = 10_000_000  # characters in a table's row, a JSON object or a TMX unit, which grow when parsed
MAX_INPUT_LINE = 1_000_000  # characters in a line that a command answers, and about the most in a block of them
PARQUET = b"PAR1\x15"

_CHUNK = 1 << 18
_CR_LOOKAHEAD = 4_000_000  # characters without LF, after which CR is taken to end the lines
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an office document. Unpack it, or save it as CSV or plain text",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip, bzip2 or xz",
    rb"%PDF-\d": "a PDF document. Save it as plain text",
    PARQUET: "a Parquet table. Give it alone and uncompressed, as a corpus of pairs",
}
_BOMS = {  # UTF-32 comes first, because its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_ENCODING_OPTION = "`encoding` (--data.encoding when training, otherwise --encoding)"


def read_lines(file: str | Path | BinaryIO, encoding: str | None = None, *, longest: int = MAX_LINE) -> Iterator[str]:
    """Stream a file's lines, without their line ends.

    Only LF or CRLF ends a line, unless the file has no LF and uses CR. Python's text mode is of no use here: it also
    breaks at a stray CR, which shifts one side of a corpus against the other.

    Args:
        file: A path or a binary stream, plain or compressed with gzip, bzip2 or xz. It is read once, so a pipe works.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
        longest: The most characters that a line may hold.

    Raises:
        UserError: If the file is missing, damaged or not text in that encoding, or a line is too long.
    """
    return chain.from_iterable(_split(read_text(file, encoding), _name(file), longest))


def read_blocks(file: str | Path | BinaryIO, encoding: str | None = None, most: int = 2048) -> Iterator[list[str]]:
    """Stream the lines of `read_lines` in lists of at most `most`.

    A regular file gives full lists, unless its lines are very long. A terminal or a pipe gives what has arrived, so no
    whole line is kept waiting.
    """
    require(most > 0, f"A block must hold at least one line, not {most}.")
    block: list[str] = []
    for lines in _split(read_text(file, encoding), _name(file), MAX_INPUT_LINE):
        block += lines
        is_due = _may_stall(file) or sum(map(len, block)) > MAX_INPUT_LINE
        ready = len(block) if is_due else len(block) - len(block) % most
        yield from (block[start : start + most] for start in range(0, ready, most))
        del block[:ready]
    if block:
        yield block


def read_text(file: str | Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Stream a file's text in pieces of any size, without the byte-order mark and with line ends as they are."""
    chunks = read_bytes(file)
    head = next(chunks, b"")
    bom = next((bom for bom in _BOMS if head.startswith(bom)), b"")
    encoding = _BOMS.get(bom) or _choose_encoding(head, encoding or "utf-8", _name(file))
    decoder = codecs.getincrementaldecoder(encoding)()
    feeds = returns = 0
    try:
        for chunk in chain([head.removeprefix(bom)], chunks):
            text = decoder.decode(chunk)
            feeds += text.count("\n")
            returns += 0 if feeds else text.count("\r")
            yield text
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        text = error.object[: error.start].decode(encoding, "replace")
        line = 1 + (feeds + text.count("\n") or returns + text.count("\r"))
        raise UserError(
            f"{_name(file)}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {encoding}. If the file "
            f"is text, save it as UTF-8, or name its encoding, such as cp1252 or gb18030, with {_ENCODING_OPTION}."
        ) from None


def read_bytes(file: str | Path | BinaryIO) -> Iterator[bytes]:
    """Stream a file's bytes, decompressed. The first piece is long enough to tell the kind of file."""
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(Path(file).open("rb")) if isinstance(file, str | Path) else file
            read = getattr(stream, "read1", stream.read) if _may_stall(stream) else stream.read
            head = b""
            while len(head) < 10 and b"\n" not in head:
                if not (more := read(_CHUNK)):
                    read = io.BytesIO().read  # asked again, a terminal would wait for a second end of input
                    break
                head += more
            for magic, decompress in _COMPRESSIONS.items():
                if re.match(magic, head):
                    read = stack.enter_context(decompress(io.BufferedReader(_Rewound(head, read)))).read
                    head = read(_CHUNK)
            yield head
            yield from iter(partial(read, _CHUNK), b"")
    except FileNotFoundError:
        raise UserError(f"{_name(file)}: file not found. Check the path.") from None
    except IsADirectoryError:
        raise UserError(f"{_name(file)} is a folder. Name a file in it.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{_name(file)} cannot be read: {error.strerror}.") from None
        raise UserError(f"{_name(file)} is damaged or cut short ({error}). Copy or download it again.") from None


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, read: Callable[[int], bytes]) -> None:
        self._head, self._read = io.BytesIO(head), read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _name(file: str | Path | BinaryIO) -> str:
    return str(file if isinstance(file, str | Path) else getattr(file, "name", "The input"))


def _may_stall(file: str | Path | BinaryIO) -> bool:
    """Whether reading may have to wait for a person or another program."""
    if isinstance(file, str | Path):
        return not Path(file).is_file()
    return file.isatty() or not file.seekable()


def _choose_encoding(head: bytes, encoding: str, name: str) -> str:
    """Return the codec for a file that starts with `head` and has no byte-order mark, or refuse the file."""
    for magic, kind in _NOT_TEXT.items():
        require(not re.match(magic, head), f"{name} is not text: it is {kind}.")
    try:
        "\n".encode(encoding)  # unlike a look-up, this also rejects codecs that are not for text
    except (LookupError, UnicodeError):
        raise UserError(f"{encoding!r} is not an encoding. Set {_ENCODING_OPTION} to one such as cp1252.") from None
    encoding = codecs.lookup(encoding).name
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-be" if head[::2].count(0) > head[1::2].count(0) else "-le")
    if encoding.startswith(("utf-16", "utf-32")):
        return encoding
    require(
        head.count(0) < max(8, len(head) // 20),
        f"{name} is full of NUL bytes: it is a binary file, or UTF-16 without a byte-order mark. "
        f"If it is text, set {_ENCODING_OPTION} to utf-16.",
    )
    # One option serves all of a run's files, and a one-byte codec would garble the UTF-8 ones without an error.
    one_byte = len("é€あ".encode().decode(encoding, "replace")) == 8
    return "utf-8" if one_byte and _is_utf8_beyond_ascii(head) else encoding


def _is_utf8_beyond_ascii(head: bytes) -> bool:
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False


def _split(texts: Iterator[str], name: str, longest: int) -> Iterator[list[str]]:
    """Yield the lines that each piece of text completes."""
    count = size = 0
    pieces: list[str] = []  # of the unfinished line, which has `size` characters
    for text in _with_line_feeds(texts, name):
        first, *lines = text.split("\n")
        pieces.append(first)
        size += len(first)
        require(
            size <= longest,
            f"{name}, line {count + 1}: longer than the limit of {longest:,} characters. Break it into shorter lines.",
        )
        if lines:
            lines.insert(0, "".join(pieces))
            pieces = [lines.pop()]
            count, size = count + len(lines), len(pieces[0])
            yield lines
    if size:
        pieces = ["".join(pieces)]
        yield pieces


def _with_line_feeds(texts: Iterator[str], name: str) -> Iterator[str]:
    """Rewrite the line ends as LF."""
    start = ""
    for text in texts:
        start += text
        if "\n" in text or len(start) > _CR_LOOKAHEAD:
            break
    if "\n" not in start and "\r" in start.removesuffix("\r"):
        for text in chain([start], texts):
            require("\n" not in text, f"{name} ends its first lines with CR and later ones with LF. Use only one.")
            yield text.replace("\r", "\n")
        return
    held = ""  # a final CR, whose LF may come with the next piece
    for text in chain([start], texts):
        text = held + text
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix("\r").replace("\r\n", "\n")
    if held:
        yield "\n"

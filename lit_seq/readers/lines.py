"""Lines of text from a file or a stream, and the format of a file that is not plain text."""

import codecs
import io
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from lit_seq.errors import UserError, require

MAX_LINE = 200_000_000  # characters; twice text8, a whole corpus on one line
MAX_RECORD = 10_000_000  # characters in a table's row or a JSON object, which grow when parsed
MAX_INPUT_LINE = 1_000_000  # characters in a line of a command's input, and roughly in a block of `read_blocks`
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")

_CHUNK = 1 << 18
_UNICODE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")  # UTF-32's mark starts with UTF-16's
_OPTION = "`encoding` (--data.encoding when training, otherwise --encoding)"
_SAVE_AS_UTF8 = f"Save all files as UTF-8, and leave out {_OPTION}."
# Readable formats are detected by their first bytes, since standard input has no name and `.xml` may be TMX or XLIFF.
_SIGNATURES = {
    ".parquet": rb"PAR1\x15",
    ".xlsx": rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04(.*?PK\x03\x04)?.{0,26}(xl/|mimetype)",
    ".zip": rb"PK\x03\x04",
    ".tmx": rb"(?s)(<[?!].*?)?<(\w+:)?tmx[\s/>]",
    ".xliff": rb"(?s)(<[?!].*?)?<(\w+:)?xliff[\s/>]",
    ".po": rb'(#.*+\s*+)*+msg(id|ctxt)\s*"',
    ".jsonl": rb"""(?m)(.*\n){0,2}\s*((\[ *)?\{ *["'][^"'\t\n]*["'] *:(?!.*\}\t).*|\[ *".*" *\],?|\[? *\{|\[)\s*$""",
    ".xml": rb"<\?xml\s",
}
_NO_READER = re.compile(
    r"\.(srt|vtt|ass|rtf|sgml?|x?html?|mo|properties|strings|ftl|ini|ya?ml|pdf|docx?|pptx?|odt|epub)"
)


def read_lines(file: str | Path | BinaryIO, encoding: str | None = None, *, longest: int = MAX_LINE) -> Iterator[str]:
    """Stream a file's lines, without their line ends.

    Args:
        file: A path or a binary stream, plain or compressed. It is read once, so a pipe works.
        encoding: The encoding of a file that is not UTF-8 and has no byte-order mark.
        longest: The most characters that a line may hold.
    """
    return chain.from_iterable(_split(file, encoding, longest))


def read_blocks(file: str | Path | BinaryIO, encoding: str | None = None, max_lines: int = 2048) -> Iterator[list[str]]:
    """Stream the lines in blocks of at most `max_lines`. From a terminal or a pipe, complete lines come at once."""
    may_stall = not Path(file).is_file() if isinstance(file, str | Path) else file.isatty() or not file.seekable()
    block: list[str] = []
    for lines in _split(file, encoding, MAX_INPUT_LINE):
        block += lines
        is_due = may_stall or sum(map(len, block)) > MAX_INPUT_LINE
        ready = len(block) if is_due else len(block) - len(block) % max_lines
        yield from (block[start : start + max_lines] for start in range(0, ready, max_lines))
        del block[:ready]
    if block:
        yield block


def read_text(file: str | Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Stream a file's text in pieces as they arrive, without the byte-order mark and with LF as the line end.

    A `TextIOWrapper` will not do: it blocks until more input arrives. It also either splits at a stray CR, which
    misaligns the sides of a corpus, or reads a file with CR line ends (Excel for the Macintosh) as one line.
    """
    name = _name(file)
    chunks = read_bytes(file)
    head = next(chunks, b"")
    marked = marked_encoding(head)
    codec = marked or encoding or "utf-8"
    line = 1
    end = ""  # LF, unless the first piece that ends any line has only CR
    try:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(), translate=False)
        refuse_mojibake(head, codec, name)
        for chunk in chain([head.removeprefix("\ufeff".encode(marked)) if marked else head], chunks, [None]):
            text = decoder.decode(chunk or b"", final=chunk is None)
            end = end or next((mark for mark in "\n\r" if mark in text), "")
            require(end != "\r" or "\n" not in text, f"{name} ends lines first with CR, then with LF. Use only one.")
            text = text.replace("\r" if end == "\r" else "\r\n", "\n")
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        text = error.object[: error.start].decode(codec, "replace")
        line += text.count("\n") or text.count(end or "\r")
        raise UserError(
            f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {codec}. If the file is "
            f"text, save it as UTF-8, or name its encoding, such as cp1252 or gb18030, with {_OPTION}."
        ) from None
    except (LookupError, UnicodeError) as error:
        raise UserError(f"{name}: {error}. Set {_OPTION} to one such as cp1252 or utf-16-le.") from None


def marked_encoding(head: bytes) -> str:
    """Return the encoding that a file's byte-order mark names, or "" if it has none."""
    return next((codec for codec in _UNICODE if head.startswith("\ufeff".encode(codec))), "")


def read_bytes(file: str | Path | BinaryIO) -> Iterator[bytes]:
    """Stream a file's bytes as they arrive, decompressed."""
    try:
        with ExitStack() as stack:
            opened: Any = file
            if isinstance(file, str | Path):
                opened = stack.enter_context(Path(file).open("rb", buffering=0))
                opened.name = ""  # xopen would go by the name, and fail on a .gz that a browser has unpacked
            stream = io.BufferedReader(getattr(opened, "raw", opened), _CHUNK)
            stack.callback(stream.detach)  # the caller's stream stays open
            if stream.peek():  # a terminal signals its end only once
                unpacked: Any = xopen(stream, "rb", threads=0)
                yield from iter(lambda: unpacked.read1(_CHUNK), b"")
    except FileNotFoundError:
        raise UserError(f"{_name(file)}: file not found. Check the path.") from None
    except IsADirectoryError:
        raise UserError(f"{_name(file)} is a folder. Name a file in it.") from None
    except Exception as error:  # each decompressor has its own exception type
        if isinstance(error, OSError) and error.errno:
            raise UserError(f"{_name(file)} cannot be read: {error.strerror}.") from None
        raise UserError(f"{_name(file)} is damaged or cut short ({error}). Copy or download it again.") from None


def plain_name(file: str | Path) -> str:
    """Return a file's name without its folder, and without the suffix of its compression."""
    path = Path(file)
    return path.stem if path.suffix.lower() in COMPRESSED else path.name


def extension(file: str | Path) -> str:
    """Return the extension in lower case: `.csv` for `a.CSV.gz`."""
    return Path(plain_name(file)).suffix.lower()


def format_of(file: str | Path, languages: Collection[str | None] = (), head: bytes | None = None) -> str:
    """Return the usual extension of a file's format, or "" for plain text, delimited or not.

    Args:
        file: The file.
        languages: Extensions that are language codes here, and so name no format, such as `mo`.
        head: The file's first bytes, if they have already been read.
    """
    if _NO_READER.fullmatch(named := extension(file)) and named[1:] not in languages:
        return named
    head = next(read_bytes(file), b"") if head is None else head
    ascii_only = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # of any Unicode encoding
    start = b"\n".join(ascii_only.lstrip().splitlines())
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start)), "")


def not_text(file: str | Path, found: str) -> UserError:
    """Return the error for a file that should be plain text, but is in the format `found`."""
    return UserError(
        f"{file} is not plain text: its format is {found}. Save its text as .txt, a sentence on each line."
    )


def require_content(file: Path, encoding: str | None) -> None:
    """Raise a `UserError` if a file cannot be read twice, is not text in `encoding`, or holds only white space."""
    require(
        not (file.is_fifo() or file.is_char_device()),
        f"{file} is a pipe or a device, but a corpus is read more than once. Save it to a file, compressed or not.",
    )
    has_content = format_of(file) or any(map(str.strip, read_text(file, encoding)))
    require(has_content, f"{file} is empty. Check that it was saved in full.")


def unwrap(text: str) -> str:
    """Strip `text`, and turn each line break in it, with the white space around, into one space."""
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text.strip()


def _split(file: str | Path | BinaryIO, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """Yield a list of the complete lines in each chunk of a file, as the chunks arrive."""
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
            count += len(lines)
            size = len(pieces[0])
            yield lines
    if size:
        pieces = ["".join(pieces).removesuffix("\r")]
        yield pieces


def refuse_mojibake(head: bytes, codec: str, name: str, cure: str = _SAVE_AS_UTF8) -> None:
    """Raise a `UserError` for silent mojibake: binary or UTF-16 with no BOM, or UTF-8 read with a one-byte codec."""
    require(
        0 in "\n".encode(codec) or head.count(0) < max(8, len(head) // 20),
        f"{name} is not plain text: it is binary, or UTF-16 without a byte-order mark. "
        f"If it is text, set {_OPTION} to utf-16-le or utf-16-be.",
    )
    if len("é€あ".encode().decode(codec, "replace")) == 8:  # a character for each byte
        as_utf8 = codecs.utf_8_decode(head, "surrogateescape")[0]
        require(
            as_utf8.isascii() or re.search("[\udc80-\udcff]", as_utf8),
            f"{name} is UTF-8, which {codec} would garble. {cure}",
        )


def _name(file: str | Path | BinaryIO) -> str:
    return str(file if isinstance(file, str | Path) else getattr(file, "name", "The input"))

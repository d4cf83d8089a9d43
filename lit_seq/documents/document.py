"""The interface of a file format: extract the segments to translate, and write their translations back."""

import bisect
import functools
import importlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lit_seq.errors import UserError
from lit_seq.readers.lines import marked_encoding, refuse_mojibake

MEMORY_NOTE = "From the translation memory."
"""The `note` of a segment that was taken from the translation memory."""

Edit = tuple[int, int, str]
"""The start and end offsets of a span of text, and its replacement."""


class Settings(NamedTuple):
    """The two languages if they are known, the user's `--encoding` and `--column`, and the limit on a file's size."""

    source: str = ""
    target: str = ""
    encoding: str | None = None
    columns: Sequence[str] = ()
    max_bytes: int = 200_000_000


class Segment(NamedTuple):
    """A unit of translation, such as a message, a paragraph or a cell.

    Attributes:
        text: The source in `Document.segments`, the translation in `write`. Line breaks and outer spaces are kept.
        place: Where a reviewer finds it, such as `line 12`.
        context: Whatever the format needs in order to put the translation in its place.
        note: In `Document.write`, a remark for the reviewer, or "".
    """

    text: str
    place: str = ""
    context: Any = None
    note: str = ""


class Document:
    """A file in one format. Override `segments` and `write`, and add the class to `lit_seq.DOCUMENT_FORMATS`."""

    holds_notes = False
    """Whether `write` puts each `note` into the file. If not, what needs review is listed in a table beside it."""
    charset: re.Pattern[bytes] | None = None
    """A pattern whose first group matches the encoding that a file declares."""

    def __init__(self, data: bytes, settings: Settings) -> None:
        self.data = data
        self.settings = settings

    def segments(self) -> Iterable[Segment]:
        """Yield the segments to translate. For a damaged file, raise a `UserError` that starts with `line N`."""
        raise NotImplementedError

    def write(self, segments: Sequence[Segment]) -> bytes:
        """Return the new file, given the same segments with their translations as `text`."""
        raise NotImplementedError

    @functools.cached_property
    def text(self) -> str:
        """The decoded file, with LF for its line ends unless they are mixed."""
        return self._decoded.removeprefix("\ufeff").replace(self._line_end, "\n")

    def replaced(self, edits: Iterable[Edit], encoding: str = "utf-8") -> bytes:
        """Return the file's bytes with `edits` applied to `text`, keeping its line ends and any BOM's encoding."""
        marked = marked_encoding(self.data)
        parts = ["\ufeff"] if marked else []
        at = 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text[at:start], new]
            at = end
        text = "".join([*parts, self.text[at:]]).replace("\n", self._line_end)
        return text.encode(marked or encoding, "xmlcharrefreplace")

    @functools.cached_property
    def line_starts(self) -> list[int]:
        """The offset of each line in `text`, and then one past its end."""
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def place(self, offset: int) -> str:
        """Return `line N` for an offset in `text`."""
        return f"line {bisect.bisect(self.line_starts, offset)}"

    @functools.cached_property
    def encoding(self) -> str:
        """The encoding that the file is read in: that of its byte-order mark, the user's, or the one it declares."""
        declared = self.charset and self.charset.search(self.data)
        return marked_encoding(self.data) or self.settings.encoding or (declared[1].decode() if declared else "utf-8")

    @functools.cached_property
    def _decoded(self) -> str:
        advice = "Save it as UTF-8, or name its encoding, such as cp1252 or utf-16-le, with --encoding."
        try:
            refuse_mojibake(self.data, self.encoding, "it", "Correct --encoding, or the charset that it declares.")
            return self.data.decode(self.encoding)
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise UserError(f"line {line}: not valid {self.encoding}. {advice}") from None
        except (LookupError, UnicodeError) as error:
            raise UserError(f"{error}. {advice}") from None

    @functools.cached_property
    def _line_end(self) -> str:
        ends = set(re.findall("\r\n?|\n", self._decoded))
        return ends.pop() if len(ends) == 1 else "\n"


def library(name: str) -> Any:
    """Import a library of the optional `formats` extra, or raise a `UserError` that says how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UserError(f"this format needs {name.partition('.')[0]}: pip install 'lit-seq[formats]'.") from None

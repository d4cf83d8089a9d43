"""Translation units from a TMX file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from lit_seq.errors import UserError
from lit_seq.readers.lines import MAX_RECORD, read_bytes, read_text

MAX_ENTITY = 1000  # characters
MAX_DEPTH = 1000  # elements

_CODES = {"bpt", "ept", "it", "ph", "ut"}  # inline elements that hold the original document's markup, not its text
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")


def read_units(file: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Stream a TMX file's units.

    Args:
        file: The file, compressed or not.
        encoding: As for `read_lines`. An encoding other than UTF that the file declares takes its place.

    Yields:
        The number of the line on which a unit starts, and its first segment in each language.
    """
    declared = _DECLARED_ENCODING.match(next(read_bytes(file)))
    parser = _Parser(file)
    for text in read_text(file, declared[1].decode() if declared else encoding):
        yield from parser.feed(text)
    yield from parser.feed("", final=True)


class _Parser:
    """Collects units from expat's events. ElementTree would give neither line numbers nor a say over entities."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.units: list[tuple[int, dict[str, str]]] = []
        self.unit: tuple[int, dict[str, str]] = (0, {})
        self.language = ""
        self.pieces: list[str] = []
        self.keep: list[bool] = []  # for each open element, whether its text belongs to a segment
        self.size = 0  # characters of text in the unit
        self.unparsed = 0  # characters fed since the last start tag, with entities at their longest
        self.longest_entity = 0
        self.expat = expat.ParserCreate()
        self.expat.buffer_text = True
        self.expat.StartElementHandler = self.start
        self.expat.EndElementHandler = self.end
        self.expat.CharacterDataHandler = self.text
        self.expat.EntityDeclHandler = self.declare
        self.expat.SkippedEntityHandler = lambda name, _: self.refuse(f"&{name}; is not defined. Write it out")

    def feed(self, text: str, final: bool = False) -> list[tuple[int, dict[str, str]]]:
        """Parse more text, and return the units that it completes."""
        self.unparsed += len(text) + text.count("&") * self.longest_entity
        try:
            self.expat.Parse(text, final)
        except expat.ExpatError as error:
            self.refuse(f"not valid XML: {expat.ErrorString(error.code)}. Mend it, or export the file again")
        self.limit(self.unparsed)
        units, self.units = self.units, []
        return units

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, self.unparsed = tag.rpartition(":")[2], 0
        if not self.keep and tag != "tmx":
            self.refuse(f"this XML starts with <{tag}>, not <tmx>. Export it as TMX or as a table")
        if len(self.keep) >= MAX_DEPTH:
            self.refuse(f"elements are nested beyond the limit of {MAX_DEPTH:,}. Check the closing tags")
        if tag == "tu":
            self.unit, self.size = (self.expat.CurrentLineNumber, {}), 0
        elif tag == "tuv":
            self.language = attributes.get("xml:lang") or attributes.get("lang", "")  # TMX 1.1 has no prefix
        self.keep.append(tag == "seg" or (bool(self.keep) and self.keep[-1] and tag not in _CODES))

    def end(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        self.keep.pop()
        if tag == "seg":
            self.unit[1].setdefault(self.language, "".join(self.pieces))
            self.pieces.clear()
        elif tag == "tu":
            self.units.append(self.unit)

    def text(self, text: str) -> None:
        if self.keep and self.keep[-1]:
            self.pieces.append(text)
            self.size += len(text)
            self.limit(self.size)

    def declare(self, name: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if value is None or len(value) > MAX_ENTITY or re.search(r"&(?!#|(amp|lt|gt|quot|apos);)|<", value):
            self.refuse(
                f"the entity {name} is past the limit: at most {MAX_ENTITY:,} characters of plain text, "
                "from no other entity or file. Write its text in place"
            )
        self.longest_entity = max(self.longest_entity, len(value))

    def limit(self, size: int) -> None:
        if size > MAX_RECORD:
            self.refuse(f"a unit is longer than the limit of {MAX_RECORD:,} characters. Split it")

    def refuse(self, reason: str) -> NoReturn:
        raise UserError(f"{self.file}, line {self.expat.CurrentLineNumber}: {reason}.") from None

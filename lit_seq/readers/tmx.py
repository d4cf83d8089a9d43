"""Translation units from a TMX file."""

import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from lit_seq.errors import UserError, require
from lit_seq.readers.lines import read_bytes, read_text

_CODES = [f"{{*}}{tag}" for tag in ("bpt", "ept", "it", "ph", "ut")]  # they hold the original's markup, not its text
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read_units(file: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Stream a TMX file's units, each with the number of its line and its first segment in each language."""
    declared = _DECLARED_ENCODING.match(next(read_bytes(file)))
    # No other file is opened for an entity, and libxml2 limits how far the file's own may expand.
    parser = etree.XMLPullParser(tag="{*}tu", encoding="utf-8", resolve_entities="internal")
    try:
        for text in read_text(file, declared[1].decode() if declared else encoding):
            parser.feed(text.encode())
            for _, unit in parser.read_events():
                yield _line(unit), _segments(unit)
                unit.clear()
                while unit.getprevious() is not None:
                    del unit.getparent()[0]
        root = etree.QName(parser.close()).localname
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid XML ({error.msg}). Export it again.") from None
    require(root == "tmx", f"{file}: this XML starts with <{root}>, not <tmx>. Export it as TMX or as a table.")


def _line(element: etree._Element) -> int:
    """Past line 65,535, libxml2 gives an element the line on which its first text ends."""
    return element.sourceline - (next(element.itertext(), "").count("\n") if element.sourceline > 65_535 else 0)


def _segments(unit: etree._Element) -> dict[str, str]:
    etree.strip_elements(unit, *_CODES, with_tail=False)
    segments: dict[str, str] = {}
    for segment in unit.iter("{*}seg"):
        variant = segment.getparent()
        language = variant.get(_LANGUAGE) or variant.get("lang", "")  # TMX 1.1 has no prefix
        segments.setdefault(language, "".join(segment.itertext()))
    return segments

"""What TMX and XLIFF share: streaming the elements of an XML file, and taking the text out of one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from lit_seq.errors import UserError
from lit_seq.readers.lines import read_bytes, read_text

Element: TypeAlias = etree._Element
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"

_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_PAIRED_CODES = {"bpt", "ept", "it"}  # these and the next hold the original document's markup, not its text
_LONE_CODES = {"ph", "ut", "x"}
_GAP = "\0"  # which XML cannot hold
_GAP_BETWEEN_WORDS = re.compile(r"""(?<=[^\s\0(\[{"'“„«¿¡/-])\0+(?=\w)""")


def read_elements(file: Path, encoding: str | None, *tags: str) -> Iterator[tuple[int, Element]]:
    """Stream the elements with these tags, in any namespace, each with its line. Each is emptied after its turn."""
    declared = _DECLARED_ENCODING.match(next(read_bytes(file)))
    # No other file is opened for an entity, and libxml2 limits how far the file's own may expand.
    parser = etree.XMLPullParser(tag=[f"{{*}}{tag}" for tag in tags], encoding="utf-8", resolve_entities="internal")
    try:
        for text in read_text(file, declared[1].decode() if declared else encoding):
            parser.feed(text.encode())
            for _, element in parser.read_events():
                yield _line(element), element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        parser.close()
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid XML ({error.msg}). Export it again.") from None


def text_of(segment: Element | None) -> str:
    """Return a segment's text without its inline codes. A lone one, such as a line break, keeps two words apart."""
    text = "" if segment is None else "".join(_pieces(segment))
    return _GAP_BETWEEN_WORDS.sub(" ", text).replace(_GAP, "") if _GAP in text else text


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        tag = etree.QName(child).localname if isinstance(child.tag, str) else None  # None for a comment
        if tag in _LONE_CODES:
            yield _GAP
        elif tag == "cp":  # XLIFF 2's escape for a control character
            yield "\n"
        elif tag and tag not in _PAIRED_CODES:
            yield from _pieces(child)
        yield child.tail or ""


def _line(element: Element) -> int:
    """Past line 65,535, libxml2 gives an element the line on which its first text ends."""
    return element.sourceline - (next(element.itertext(), "").count("\n") if element.sourceline > 65_535 else 0)

"""Word's DOCX. python-docx reaches neither notes nor text boxes, so this works on the XML."""

import copy
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lxml import etree

from lit_seq.documents.document import Document, Segment
from lit_seq.documents.inline_markup import Code, Inline, Part, Role
from lit_seq.documents.xml_and_zip import XML_SPACE, Archive, Element, local_name, sibling_tag

_CONTAINERS = ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "dir", "bdo")
_HINTS = ("proofErr", "lastRenderedPageBreak", "softHyphen")  # dropped: they fit only the source text
_CHARACTERS = {"tab": "\t", "noBreakHyphen": "\u2011"}
_ROLES = {  # any other element, such as a picture or a footnote mark, is Role.EMPTY
    **dict.fromkeys(["br", "cr", "ptab"], Role.BREAK),
    **dict.fromkeys(["sdt", "fldSimple", "oMath", "sym"], Role.WORD),
    **dict.fromkeys(["bookmarkStart", "commentRangeStart"], Role.OPENING),
    **dict.fromkeys(["bookmarkEnd", "commentRangeEnd"], Role.CLOSING),
}
_FIELD_WITH_TEXT = re.compile(r"\s*(HYPERLINK|TOC)\b")  # any other, such as a page number, is computed


class _Item(NamedTuple):
    """A string or an XML element, and the Word run (`w:r`) that contains it, if any."""

    content: "str | Element"
    run: "Element | None" = None


class Word(Document):
    """A DOCX file. Its segments are the paragraphs of the body, tables, text boxes, headers, footers and notes."""

    def segments(self) -> Iterator[Segment]:
        self._archive = Archive(self, r"word/(document|header|footer|footnotes|endnotes)\d*\.xml")
        for name, root in self._archive.roots.items():
            for number, paragraph in enumerate(root.iter(sibling_tag(root, "p"), sibling_tag(root, "sdtContent")), 1):
                parts = list(_parts(paragraph))
                usual = _base_run(parts)
                inline = Inline(_with_formatting(parts, usual))
                if inline.has_words:
                    place = f"{name.removeprefix('word/').removesuffix('.xml')}, paragraph {number}"
                    yield Segment(inline.text, place, (paragraph, usual, inline))

    def write(self, segments: Sequence[Segment]) -> bytes:
        for segment in segments:
            paragraph, usual, inline = segment.context
            if segment.text != inline.text:
                _fill(paragraph, usual, inline.restore(segment.text))
        return self._archive.packed()


def _content(element: Element) -> list[Element]:
    """Return an element's children, except property elements such as `pPr` and `rPr`."""
    return [child for child in element if not local_name(child).endswith("Pr")]


def _items(element: Element) -> Iterator[_Item]:
    for child in _content(element):
        run = child if local_name(child) == "r" else None
        for inner in [child] if run is None else _content(run):
            if local_name(inner) not in _HINTS:
                yield _Item(inner, run)


def _parts(element: Element) -> Iterator[_Item | Code]:
    """Yield text as `_Item`s and markup as `Code`s, whose value is a list of items, a container, or None (its end)."""
    items = _items(element)
    for item in items:
        child: Element = item.content
        name = local_name(child)
        if name == "t" or name in _CHARACTERS:
            yield _Item(_CHARACTERS.get(name) or (child.text or "").replace("\n", " "), item.run)
        elif name in _CONTAINERS:
            yield from (Code(Role.OPENING, child, child), *_parts(child), Code(Role.CLOSING, None, child))
        elif _field_mark(item) == "begin":
            yield _field(item, items)
        elif _field_mark(item) == "end":
            yield Code(Role.CLOSING, [item], "field")
        else:
            yield Code(_ROLES.get(name, Role.EMPTY), [item], child.get(sibling_tag(element, "id")))


def _field_mark(item: _Item) -> str:
    child: Element = item.content
    return child.get(sibling_tag(child, "fldCharType")) if local_name(child) == "fldChar" else ""


def _field(begin: _Item, items: Iterator[_Item]) -> Code:
    """Consume a Word field as one word-like code, or a hyperlink or TOC field up to its text as an opening code."""
    taken = [begin]
    instruction = ""
    depth = 1
    for item in items:
        taken.append(item)
        child: Element = item.content
        if local_name(child) == "instrText" and not instruction.strip():
            instruction = child.text or ""
        depth += {"begin": 1, "end": -1}.get(_field_mark(item), 0)
        if depth == 1 and _field_mark(item) == "separate" and _FIELD_WITH_TEXT.match(instruction):
            return Code(Role.OPENING, taken, "field")
        if depth == 0:
            return Code(Role.WORD, taken)
    return Code(Role.OPENING, taken, "field")  # it ends in a later paragraph


def _format_key(part: _Item | Code) -> bytes | None:
    """Return a key that is equal for runs with the same formatting, ignoring language and proofing properties."""
    if isinstance(part, Code) or part.run is None:
        return None
    properties = (child for child in part.run.iterfind("{*}rPr/*") if local_name(child) not in ("lang", "noProof"))
    return repr([(inner.tag, sorted(inner.items())) for child in properties for inner in child.iter()]).encode()


def _base_run(parts: Sequence[_Item | Code]) -> _Item | None:
    """Return the item with the paragraph's base formatting, which needs no tags: that with the fewest properties."""
    texts = [part for part in parts if isinstance(part, _Item) and part.content.strip()]
    return min(texts, key=lambda text: len(_format_key(text) or b""), default=None)


def _with_formatting(parts: Sequence[_Item | Code], usual: _Item | None) -> Iterator[Part]:
    for key, group in itertools.groupby(parts, _format_key):
        grouped = list(group)
        texts = [part if isinstance(part, Code) else part.content for part in grouped]
        if key is None or usual is None or key == _format_key(usual):
            yield from texts
        else:
            yield from (Code(Role.OPENING, grouped[0], key), *texts, Code(Role.CLOSING, usual, key))


def _fill(paragraph: Element, usual: _Item, parts: Sequence[Part]) -> None:
    opened = [_emptied(paragraph)]
    formatted = usual
    for part in parts:
        if isinstance(part, str):
            _add_run(opened[-1], formatted.run).extend(_text_elements(paragraph, part))
        elif isinstance(part.value, _Item):
            formatted = part.value
        elif isinstance(part.value, list):
            for content, run in part.value:
                (opened[-1] if run is None else _add_run(opened[-1], run)).append(content)
        elif part.value is None:
            opened.pop()
        else:
            opened[-1].append(part.value)
            opened.append(_emptied(part.value))


def _emptied(element: Element) -> Element:
    for child in _content(element):
        element.remove(child)
    return element


def _add_run(parent: Element, like: Element) -> Element:
    run = etree.SubElement(parent, like.tag)
    run.extend(map(copy.deepcopy, like.iterfind("{*}rPr")))
    return run


def _text_elements(paragraph: Element, text: str) -> Iterator[Element]:
    names = {character: name for name, character in _CHARACTERS.items()}
    for piece in filter(None, re.split(f"([{''.join(names)}])", text)):
        element = paragraph.makeelement(sibling_tag(paragraph, names.get(piece, "t")))
        if piece not in names:
            element.text = piece
            element.set(XML_SPACE, "preserve")
        yield element

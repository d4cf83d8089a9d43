"""XLIFF 1.2 and 2."""

import copy
import itertools
from collections.abc import Iterator, Sequence

from lit_seq.documents.document import Document, Segment
from lit_seq.documents.inline_markup import Code, Inline, Part, Role
from lit_seq.documents.xml_and_zip import XML_SPACE, Element, local_name, parse_xml, sibling_tag, xml_bytes
from lit_seq.errors import require, warn
from lit_seq.readers.language_codes import closest_language

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_ROLES = {  # by element name. Any other inline code without text is Role.WORD
    **dict.fromkeys(["bx", "bpt", "sc", "sm"], Role.OPENING),
    **dict.fromkeys(["ex", "ept", "ec", "em"], Role.CLOSING),
    **dict.fromkeys(["it", "cp", ""], Role.EMPTY),
}
_ANGULAR_ROLES = {"START": Role.OPENING, "CLOSE": Role.CLOSING, "LINE": Role.BREAK}  # by how a code's name starts


class Xliff(Document):
    """An XLIFF file. Untranslated units get a target, with a state that asks for review."""

    holds_notes = True

    def segments(self) -> Iterator[Segment]:
        self._root = parse_xml(self.data)
        require(local_name(self._root) == "xliff", f"line {self._root.sourceline}: it is XML, but not XLIFF.")
        for holder in (self._root, *self._root.iter("{*}file")):
            stated = holder.get("trgLang") or holder.get("target-language") or ""
            if stated and self.settings.target and not closest_language(stated, [self.settings.target]):
                warn(f"An XLIFF file whose target language is {stated} is filled in {self.settings.target}.")
        for unit in self._root.iter("{*}trans-unit", "{*}segment"):
            source = unit.find("{*}source")
            if source is None or not _needs_translation(unit, source):
                continue
            target = copy.deepcopy(next(unit.iterfind("{*}seg-source"), source))
            wraps = _inherited(source, XML_SPACE) != "preserve"
            for holder in target.findall(".//{*}mrk[@mtype='seg']") or [target]:
                inline = Inline(_parts(holder), wraps)
                yield Segment(inline.text, f"line {unit.sourceline}", (unit, target, holder, inline))

    def write(self, segments: Sequence[Segment]) -> bytes:
        for segment in segments:
            _, _, holder, inline = segment.context
            if segment.text != inline.text:
                _fill(holder, inline.restore(segment.text))
        for (unit, target), unit_segments in itertools.groupby(segments, lambda segment: segment.context[:2]):
            _add_target(unit, target)
            self._mark(unit, target, sorted({segment.note for segment in unit_segments} - {""}))
        written = xml_bytes(self._root) + b"\n"
        return written.replace(b"\n", b"\r\n") if b"\r\n" in self.data else written

    def _mark(self, unit: Element, target: Element, notes: list[str]) -> None:
        """Set the state, name the target language if the file does not, and add the notes."""
        if local_name(unit) == "segment":
            unit.set("state", "initial")
            self._root.set("trgLang", self._root.get("trgLang") or self.settings.target or "und")
        else:
            target.set("state", "needs-review-translation")
            for file in unit.iterancestors("{*}file"):
                if self.settings.target and not file.get("target-language"):
                    file.set("target-language", self.settings.target)
        for text in notes:
            note = unit.makeelement(sibling_tag(unit, "note"))
            note.text = text
            if local_name(unit) == "segment":
                _notes_of(unit.getparent()).append(note)
            else:
                note.tail = target.tail
                target.addnext(note)


def _inherited(element: Element, attribute: str) -> str:
    return next(filter(None, (holder.get(attribute) for holder in (element, *element.iterancestors()))), "")


def _needs_translation(unit: Element, source: Element) -> bool:
    """Whether a unit needs translating. An existing target is kept, unless its state marks it as untranslated."""
    target = unit.find("{*}target")
    state = unit.get("state") or (target is not None and target.get("state"))
    is_approved = unit.get("approved") == "yes" or state in ("final", "signed-off", "reviewed")
    if is_approved or _inherited(unit, "translate") == "no" or not (len(source) or (source.text or "").strip()):
        return False
    text = "" if target is None else "".join(target.itertext())
    is_copy = state == "initial" and text == "".join(source.itertext())
    return not text.strip() or state in ("new", "needs-translation") or is_copy


def _holds_text(code: Element) -> bool:
    is_protected = code.get("mtype") == "protected" or code.get("translate") == "no"
    return local_name(code) in ("g", "pc", "mrk") and not is_protected


def _parts(element: Element) -> Iterator[Part]:
    yield element.text or ""
    for code in element:
        if _holds_text(code):
            yield from (Code(Role.OPENING, code, code), *_parts(code), Code(Role.CLOSING, None, code))
        elif code.get("ctype") == "lb" or code.get("subType") == "xlf:lb":
            yield Code(Role.BREAK, code)
        else:
            other = _ANGULAR_ROLES.get(code.get("id", "").partition("_")[0], Role.WORD)
            yield Code(_ROLES.get(local_name(code), other), code)
        yield code.tail or ""


def _fill(element: Element, parts: Sequence[Part]) -> None:
    opened = [_emptied(element)]
    for part in parts:
        last: Element = next(reversed(opened[-1]), None)
        if isinstance(part, str) and last is None:
            opened[-1].text = (opened[-1].text or "") + part
        elif isinstance(part, str):
            last.tail = (last.tail or "") + part
        elif part.value is None:
            opened.pop()
        else:
            part.value.tail = None
            opened[-1].append(part.value)
            if _holds_text(part.value):
                opened.append(_emptied(part.value))


def _emptied(element: Element) -> Element:
    element.text = None
    del element[:]
    return element


def _add_target(unit: Element, target: Element) -> None:
    """Put a translated copy of the source in the old target's place, with its attributes, or else after the source."""
    target.tag = sibling_tag(unit, "target")
    target.attrib.pop(_LANGUAGE, None)
    if (old := unit.find("{*}target")) is not None:
        target.attrib.update(old.attrib)
        target.tail = old.tail
        unit.replace(old, target)
        return
    *_, source = unit.iterchildren("{*}source", "{*}seg-source")
    source.addnext(target)
    target.tail = source.tail
    source.tail = unit.text  # the indent


def _notes_of(unit: Element) -> Element:
    """Return an XLIFF 2 unit's `notes` element, creating it before the other core elements if it is missing."""
    first = next(unit.iterchildren(sibling_tag(unit, "*")))
    if local_name(first) != "notes":
        first.addprevious(unit.makeelement(sibling_tag(unit, "notes")))
    return unit.find("{*}notes")

"""Reads localisation files: TMX, XLIFF 1.2 and 2, and gettext. Each gives records that map a language to its text.

The Translate Toolkit reads them all, but holds the whole file in memory and leaves inline codes in the text.
"""

import functools
import gettext
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from lit_seq.errors import UserError, warn
from lit_seq.readers.language_codes import language_tag
from lit_seq.readers.lines import read_bytes, read_lines, read_text, unwrap

UNSTATED = "(unstated language)"  # in the place of a translation's language, if the file does not state it

_Element: TypeAlias = etree._Element
_Units: TypeAlias = Iterator[tuple[int, dict[str, str]]]

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
GETTEXT_ENCODING = re.compile(rb'(?i)"Content-Type:[^"]{0,80}charset *= *(?!utf|charset|ascii)([\w.-]+)')
_CODE_IDS = ("rid", "startRef", "id", "i", "x")  # attributes that match an inline code between source and target
_TAGS = dict.fromkeys(("bpt", "bx", "sc"), "<g{}>") | dict.fromkeys(("ept", "ex", "ec"), "</g{}>")
_PAIRED_CODES = {*_TAGS, "it"}  # these and _LONE_CODES hold the original document's markup, not its text
_LONE_CODES = {"ph", "ut", "x"}
_GAP = "\0"  # marks a removed standalone code; XML cannot contain this character
_TAG = re.compile("\x01[^\x02]*\x02")  # an inline code's tag, between two other characters that XML cannot contain
_WRAPPED = re.compile(r"(?s)<(g[^>]*)>(.*)</\1>")
_LINE_BREAK = re.compile(r"\r?\n")
_GAP_BETWEEN_WORDS = re.compile(r"""(?<=[^\s\0(\[{"'“„«¿¡/-])\0+(?=\w)""")
_UNAPPROVED = re.compile(r"(?i)(x-)?(new$|initial$|needs-|draft|rejected|fuzzy)")
_SUGGESTED = re.compile(r"(?i)(x-)?(fuzzy|id-match|leveraged-mt|mt-suggestion|tm-suggestion)")  # state qualifiers
# Placeholders for the translators' names: GNOME's id, and KDE's contexts and ids.
_CREDITS = re.compile(r"(?i)translators?[-_]credits?$|(_: )?(name|email|roles|credit)[ _](of|for)[ _]translators(\n|$)")


class Marked(str):
    """A text on one line, without its inline codes. `with_tags` has a tag for each code and line break inside it."""

    with_tags: str


def read_tmx(file: Path, encoding: str | None = None) -> _Units:
    """Stream the translation units, each with the number of its line and its first segment in each language."""
    for line, unit in _read_elements(file, encoding, "tu"):
        segments: dict[str, str] = {}
        for segment in unit.iter("{*}seg"):
            variant = segment.getparent()
            segments.setdefault(variant.get(_LANGUAGE) or variant.get("lang", ""), _text(segment))  # TMX 1.1: no prefix
        if segments and not any(map(_CREDITS.match, segments.values())):
            yield line, segments


def is_credits(msgid: str, context: str | None) -> bool:
    """Whether a gettext message stands for the translators' names, and is no text to translate."""
    return bool(_CREDITS.match(msgid) or _CREDITS.match(context or ""))


def read_gettext(file: Path, encoding: str | None = None) -> _Units:
    """Yield each message and its plural, except the translators' credits. A fuzzy one has an empty translation."""
    try:
        import polib
    except ImportError:
        raise UserError(f"{file} is a gettext catalog, which needs polib: pip install 'lit-seq[formats]'.") from None
    declared = GETTEXT_ENCODING.search(next(read_bytes(file)))
    lines = read_lines(file, declared[1].decode() if declared else encoding)
    try:
        catalog = polib.pofile("".join(" ".join(line.splitlines()) + "\n" for line in lines))  # it splits at U+2028
    except OSError as error:
        raise UserError(f"{file} is not a valid gettext catalog ({error}). Check it with msgfmt.") from None
    header = {key.lower(): value for key, value in catalog.metadata.items()}
    translated = header.get("language", "").replace("@", "-")
    # By gettext's convention the originals are English, which cannot hold where the translations are.
    usual = "msgid" if language_tag(translated).partition("-")[0] == "en" else "en"
    keys = _keys(header.get("x-source-language") or usual, translated)
    indexes = _plural_indexes(header.get("plural-forms", ""))
    for entry in catalog:
        if entry.obsolete or is_credits(entry.msgid, entry.msgctxt):
            continue
        forms = _singular_and_plural(entry.msgstr_plural, indexes, file) if entry.msgstr_plural else (entry.msgstr, "")
        for original, translation in zip((entry.msgid, entry.msgid_plural), forms, strict=True):
            if original:
                yield (
                    entry.linenum or 1,
                    {keys[0]: _message(original), keys[1]: "" if entry.fuzzy else _message(translation)},
                )


def read_xliff(file: Path, encoding: str | None = None) -> _Units:
    """Stream the segments. One that is not approved, or is not meant to be translated, has an empty translation."""
    indexes: list[int] = []
    units = _read_elements(file, encoding, "trans-unit", "unit")
    for group, members in itertools.groupby(units, lambda member: _plural_group(member[1])):
        forms = []
        for line, unit in members:
            if unit.get("restype") == "x-gettext-domain-header":
                indexes = _plural_indexes("".join(unit.itertext()))
                continue
            for keys, original, translation in _segments(unit):
                if group is not None:
                    forms.append((line, keys, original, translation))
                elif not _CREDITS.match(original):
                    yield line, {keys[0]: original, keys[1]: translation}
        if forms:
            chosen = _singular_and_plural({index: form[-1] for index, form in enumerate(forms)}, indexes, file)
            for (line, keys, original, _), translation in zip(forms, chosen, strict=False):
                yield line, {keys[0]: original, keys[1]: translation}


def _keys(original: str, translated: str) -> tuple[str, str]:
    """Return the two column names: the languages, or "source" and `UNSTATED` where the file does not give them."""
    return (original, translated or UNSTATED) if original and original != translated else ("source", UNSTATED)


def _plural_indexes(header: str) -> list[int]:
    """Return the plural form indices of n = 1, 100 and 5 under a `Plural-Forms` header, or [] without a valid rule."""
    rule = re.search(r"\bplural\s*=([^;\n]*)", header)
    try:
        return list(map(gettext.c2py(rule[1].strip()), (1, 100, 5))) if rule else []
    except (ValueError, SyntaxError, ZeroDivisionError):
        return []


def _singular_and_plural(forms: Mapping[int, str], indexes: list[int], file: Path) -> tuple[str, str]:
    """Return a message's singular and plural translations. Without a plural rule, over two forms give empty strings."""
    if not indexes and len(forms) > 2:
        warn(f"{file} has no valid Plural-Forms rule, so messages with over two plural forms are left out. Add one.")
        return "", ""
    singular, plural, other_plural = (forms.get(index, "") for index in indexes or (0, max(forms), max(forms)))
    return singular, plural or other_plural


def _plural_group(unit: _Element) -> _Element | None:
    """Return the unit's parent if that groups the plural forms of a converted gettext message, or else None."""
    parent = unit.getparent()
    return parent if parent is not None and parent.get("restype") == "x-gettext-plurals" else None


def _segments(unit: _Element) -> Iterator[tuple[tuple[str, str], str, str]]:
    """Yield each segment's languages, source and target. XLIFF 1.2 may mark segments inside a unit, as Trados does."""
    attributes = _inherited(unit)
    original = attributes.get("source-language") or attributes.get("srcLang", "")
    translated = attributes.get("target-language") or attributes.get("trgLang", "")
    children = _children(unit)
    trados_states = {}
    pairs = []
    if "seg-source" in children:
        trados_states = {part.get("id"): part.get("conf", "") for part in unit.iterfind("{*}seg-defs/{*}seg")}
        sources, targets = (unit.findall(f"{{*}}{tag}//{{*}}mrk[@mtype='seg']") for tag in ("seg-source", "target"))
        if by_id := {target.get("mid"): target for target in targets}:
            pairs = [(source, by_id.get(source.get("mid"))) for source in sources]
    if not pairs:
        segments = map(_children, unit.iterchildren("{*}segment")) if "segment" in children else [children]
        pairs = [(segment["source"], segment.get("target")) for segment in segments if "source" in segment]
    for source, target in pairs:
        is_translated = target is not None and _is_approved(target, trados_states.get(target.get("mid"), ""))
        translation = _text(target) if is_translated and _inherited(source).get("translate") != "no" else ""
        language = translated or (target is not None and target.get(_LANGUAGE)) or ""
        yield _keys(original, language), _text(source), translation


def _children(element: _Element) -> dict[str, _Element]:
    """Return the first child of each name, in any namespace."""
    return {str(child.tag).rpartition("}")[2]: child for child in reversed(element)}


def _is_approved(target: _Element, trados_state: str) -> bool:
    """Whether no attribute marks a target as unfinished. A fuzzy or machine match counts once it is signed off."""
    marks = _inherited(target)
    state = marks.get("state", "")
    qualifier = marks.get("state-qualifier", "")
    if marks.get("approved") == "no" or _UNAPPROVED.match(state) or _UNAPPROVED.match(trados_state):
        return False
    if _SUGGESTED.match(qualifier):
        return marks.get("approved") == "yes" or state in ("final", "signed-off")
    return not _UNAPPROVED.match(qualifier)


@functools.lru_cache(maxsize=16)
def _inherited(element: _Element | None) -> dict[str, str]:
    """Return an element's attributes, including those inherited from its ancestors."""
    return {} if element is None else _inherited(element.getparent()) | dict(element.items())


def _read_elements(file: Path, encoding: str | None, *tags: str) -> Iterator[tuple[int, _Element]]:
    """Stream the elements with these tags, in any namespace, with their line numbers. Each is cleared after use."""
    declared = _XML_ENCODING.match(next(read_bytes(file)))
    # External entities are not resolved, and libxml2 limits the expansion of internal ones.
    parser = etree.XMLPullParser(tag=[f"{{*}}{tag}" for tag in tags], encoding="utf-8", resolve_entities="internal")
    try:
        for text in read_text(file, declared[1].decode() if declared else encoding):
            parser.feed(text.encode())
            for _, element in parser.read_events():
                # Past line 65,535, libxml2 gives an element the line on which its first text ends.
                excess = next(element.itertext(), "").count("\n") if element.sourceline > 65_535 else 0
                yield element.sourceline - excess, element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        parser.close()
    except etree.XMLSyntaxError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid XML ({error.msg}). Export it again.") from None


def _text(segment: _Element) -> str:
    """Return a segment's text without inline codes. A standalone code, such as a line break, still separates words."""
    if not len(segment):
        return _message(segment.text or "")
    tagged = "".join(_pieces(segment))
    text = _GAP_BETWEEN_WORDS.sub(" ", _TAG.sub("", tagged)).replace(_GAP, "")
    return _marked(text, re.sub("[\0-\x02]", "", tagged))


def _message(text: str) -> str:
    return _marked(text, text) if "\n" in text else text


def _marked(text: str, with_tags: str) -> Marked:
    marked = Marked(unwrap(text))
    while wrapped := _WRAPPED.fullmatch(with_tags := with_tags.strip()):
        with_tags = wrapped[2]
    marked.with_tags = _LINE_BREAK.sub("<br/>", with_tags)
    return marked


def _pieces(element: _Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        tag = etree.QName(child).localname if isinstance(child.tag, str) else None  # None for a comment
        name = next(filter(None, map(child.get, _CODE_IDS)), hash(child.text))
        if tag in _LONE_CODES | _PAIRED_CODES:
            yield f"\x01{_TAGS.get(tag, '<x{}/>').format(name)}\x02{_GAP if tag in _LONE_CODES else ''}"
        elif tag == "cp":  # XLIFF 2's escape for a control character
            yield "\n"
        elif tag in ("g", "pc", "hi"):
            yield from (f"\x01<g{name}>\x02", *_pieces(child), f"\x01</g{name}>\x02")
        elif tag:
            yield from _pieces(child)
        yield child.tail or ""

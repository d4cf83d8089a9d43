"""Translated segments from XLIFF 1.2 and 2.

The Translate Toolkit reads both, but holds the whole file in memory and leaves inline codes in the text.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from lit_seq.messages import warn
from lit_seq.readers.bilingual import Translation
from lit_seq.readers.gettext_rules import CREDITS, plural_indexes, singular_and_plural
from lit_seq.readers.markup import LANGUAGE, Element, read_elements, text_of

_UNAPPROVED = re.compile(r"(?i)(x-)?(new$|initial$|needs-|draft|rejected|fuzzy)")
_SUGGESTED = re.compile(r"(?i)(x-)?(fuzzy|id-match|leveraged-mt|mt-suggestion|tm-suggestion)")  # state qualifiers


def read_segments(file: Path, encoding: str | None = None) -> Iterator[Translation]:
    """Stream the segments. One that is not approved, or is not meant to be translated, has an empty translation."""
    indexes: list[int] = []
    units = read_elements(file, encoding, "trans-unit", "unit")
    for group, members in itertools.groupby(units, lambda member: _plural_group(member[1])):
        forms: list[Translation] = []
        for line, unit in members:
            if unit.get("restype") == "x-gettext-domain-header":
                indexes = plural_indexes("".join(unit.itertext()))
            elif group is not None:
                forms += _translations(line, unit)
            else:
                yield from (found for found in _translations(line, unit) if not CREDITS.match(found.texts[0]))
        if forms:
            chosen = singular_and_plural({index: form.texts[1] for index, form in enumerate(forms)}, indexes)
            if chosen is None:
                warn(f"{file} has no valid Plural-Forms rule, so messages with over two plural forms are left out.")
            for form, translation in zip(forms, chosen or ("", ""), strict=False):  # the singular, then the plural
                yield form._replace(texts=(form.texts[0], translation))


def _plural_group(unit: Element) -> Element | None:
    """Return the group in which a converted gettext message has a unit for each plural form, if this is one."""
    parent = unit.getparent()
    return parent if parent is not None and parent.get("restype") == "x-gettext-plurals" else None


def _translations(line: int, unit: Element) -> Iterator[Translation]:
    languages = (_inherited(unit, "source-language", "srcLang"), _inherited(unit, "target-language", "trgLang"))
    trados_states = {segment.get("id"): segment.get("conf", "") for segment in unit.iterfind("{*}seg-defs/{*}seg")}
    for source, target in _segments(unit):
        is_translated = target is not None and _is_approved(target, trados_states.get(target.get("mid"), ""))
        translation = text_of(target) if is_translated and _inherited(source, "translate") != "no" else ""
        language = languages[1] or (target is not None and target.get(LANGUAGE)) or ""
        yield Translation(line, (text_of(source), translation), (languages[0], language))


def _is_approved(target: Element, trados_state: str) -> bool:
    """Whether no attribute marks a target as unfinished. A fuzzy or machine match counts once it is signed off."""
    state, qualifier, approved = (_inherited(target, name) for name in ("state", "state-qualifier", "approved"))
    if approved == "no" or _UNAPPROVED.match(state) or _UNAPPROVED.match(trados_state):
        return False
    if _SUGGESTED.match(qualifier):
        return approved == "yes" or state in ("final", "signed-off")
    return not _UNAPPROVED.match(qualifier)


def _segments(unit: Element) -> list[tuple[Element, Element | None]]:
    """Return each source with its target. Version 1.2 may mark the sentences within them, as Trados does."""
    sources, targets = (unit.findall(f"{{*}}{tag}//{{*}}mrk[@mtype='seg']") for tag in ("seg-source", "target"))
    if sources and targets:
        by_id = {target.get("mid"): target for target in targets}
        return [(source, by_id.get(source.get("mid"))) for source in sources]
    segments = unit.findall("{*}segment") or [unit]
    return [(source, each.find("{*}target")) for each in segments for source in each.iterfind("{*}source")]


def _inherited(element: Element, *attributes: str) -> str:
    """Return the value of one of `attributes` on the element, or else on the nearest one around it."""
    values = (each.get(name) for each in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), "")

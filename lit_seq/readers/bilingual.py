"""Pairs from the formats that hold an original and its translation: XLIFF and gettext."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from lit_seq.readers.columns import find_side
from lit_seq.readers.pairs import Reading, pairs_from_records

_COLUMNS = {"source": "1", "msgid": "1", "target": "2", "msgstr": "2"}


class Translation(NamedTuple):
    """An original and its translation, and their languages, which are "" where the file does not state them."""

    line: int
    texts: tuple[str, str]
    languages: tuple[str, str]


def pairs_from_translations(
    translations: Iterator[Translation], source: str | None, target: str | None, name: str
) -> Reading:
    """Read in the direction that `source` and `target` give, by default from the original to the translation."""
    source, target = _COLUMNS.get(source or "source", source), _COLUMNS.get(target or "target", target)

    @cache
    def keys(original: str, translated: str) -> tuple[str, str]:
        for side, other in ((source, target), (target, source)):  # an unstated language is the one that is left
            if not translated and find_side([original], side, other, name):
                translated = other or ""
        return (original, translated) if original and translated and original != translated else ("source", "target")

    records = ((line, dict(zip(keys(*languages), texts, strict=True))) for line, texts, languages in translations)
    return pairs_from_records(records, source, target, name)

"""Translation units from a TMX file."""

from collections.abc import Iterator
from pathlib import Path

from lit_seq.readers.gettext_rules import CREDITS
from lit_seq.readers.markup import LANGUAGE, read_elements, text_of


def read_units(file: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, str]]]:
    """Stream a TMX file's units, each with the number of its line and its first segment in each language."""
    for line, unit in read_elements(file, encoding, "tu"):
        segments: dict[str, str] = {}
        for segment in unit.iter("{*}seg"):
            variant = segment.getparent()
            language = variant.get(LANGUAGE) or variant.get("lang", "")  # TMX 1.1 has no prefix
            segments.setdefault(language, text_of(segment))
        if not any(map(CREDITS.match, segments.values())):
            yield line, segments

"""Messages from a gettext catalog."""

import re
from collections.abc import Iterator
from pathlib import Path

from lit_seq.errors import UserError
from lit_seq.readers.bilingual import Translation
from lit_seq.readers.languages import language_tag
from lit_seq.readers.lines import read_bytes, read_lines

_DECLARED_ENCODING = re.compile(rb'"Content-Type:[^"]*charset=(?!(?i:utf|charset|ascii))([\w.-]+)')


def read_messages(file: Path, encoding: str | None = None) -> Iterator[Translation]:
    """Yield each message, and its plural with the last of the translated forms. A fuzzy one has no translation."""
    try:
        import polib
    except ImportError:
        raise UserError(f"{file} is a gettext catalog, which needs polib: pip install 'lit-seq[formats]'.") from None
    declared = _DECLARED_ENCODING.search(next(read_bytes(file)))
    lines = read_lines(file, declared[1].decode() if declared else encoding)
    try:
        catalog = polib.pofile("".join(" ".join(line.splitlines()) + "\n" for line in lines))  # it splits at U+2028
    except OSError as error:
        raise UserError(f"{file} is not a valid gettext catalog ({error}). Check it with msgfmt.") from None
    translated = catalog.metadata.get("Language", "").replace("@", "-")
    # By gettext's convention the originals are English, which cannot hold where the translations are.
    usual = "msgid" if language_tag(translated).partition("-")[0] == "en" else "en"
    languages = (catalog.metadata.get("X-Source-Language") or usual, translated)
    for entry in catalog:
        forms = [form for _, form in sorted(entry.msgstr_plural.items())] or [entry.msgstr]
        for original, translation in ((entry.msgid, forms[0]), (entry.msgid_plural, forms[-1])):
            if original and not entry.obsolete:
                yield Translation(entry.linenum or 1, (original, "" if entry.fuzzy else translation), languages)

"""Messages from a gettext catalog."""

import re
from collections.abc import Iterator
from pathlib import Path

from lit_seq.errors import UserError
from lit_seq.messages import warn
from lit_seq.readers.bilingual import Translation
from lit_seq.readers.gettext_rules import CREDITS, plural_indexes, singular_and_plural
from lit_seq.readers.languages import language_tag
from lit_seq.readers.lines import read_bytes, read_lines

_DECLARED_ENCODING = re.compile(rb'(?i)"Content-Type:[^"]*charset *= *(?!utf|charset|ascii)([\w.-]+)')


def read_messages(file: Path, encoding: str | None = None) -> Iterator[Translation]:
    """Yield each message and its plural, except the translators' credits. A fuzzy one has an empty translation."""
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
    header = {key.lower(): value for key, value in catalog.metadata.items()}
    translated = header.get("language", "").replace("@", "-")
    # By gettext's convention the originals are English, which cannot hold where the translations are.
    usual = "msgid" if language_tag(translated).partition("-")[0] == "en" else "en"
    languages = (header.get("x-source-language") or usual, translated)
    indexes = plural_indexes(header.get("plural-forms", ""))
    for entry in catalog:
        if entry.obsolete or CREDITS.match(entry.msgid) or CREDITS.match(entry.msgctxt or ""):
            continue
        forms = singular_and_plural(entry.msgstr_plural or {0: entry.msgstr}, indexes if entry.msgid_plural else [])
        if forms is None:
            warn(f"{file} has no valid Plural-Forms rule, so its plural messages are left out. Add one to its header.")
        for original, translation in zip((entry.msgid, entry.msgid_plural), forms or ("", ""), strict=True):
            if original:
                yield Translation(entry.linenum or 1, (original, "" if entry.fuzzy else translation), languages)

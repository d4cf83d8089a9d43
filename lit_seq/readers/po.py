"""Messages from a gettext catalog."""

import gettext
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from lit_seq.errors import UserError
from lit_seq.messages import warn
from lit_seq.readers.bilingual import Translation
from lit_seq.readers.languages import language_tag
from lit_seq.readers.lines import read_bytes, read_lines

_DECLARED_ENCODING = re.compile(rb'(?i)"Content-Type:[^"]*charset *= *(?!utf|charset|ascii)([\w.-]+)')
_PLURAL_RULE = re.compile(r"\bplural\s*=([^;]*)")
_COUNTS = (1, 100, 5)  # the singular, the general plural, and a plural to use where that is not translated
# Placeholders for the translators' names: GNOME's id, and KDE's contexts and ids.
_CREDITS = re.compile(r"(?i)translators?[-_]credits?$|(_: )?(name|email|roles|credit)[ _](of|for)[ _]translators(\n|$)")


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
    indexes = _plural_indexes(header.get("plural-forms", ""))
    for entry in catalog:
        if entry.obsolete or _CREDITS.match(entry.msgid) or _CREDITS.match(entry.msgctxt or ""):
            continue
        forms = _singular_and_plural(entry.msgstr_plural or {0: entry.msgstr}, indexes if entry.msgid_plural else [])
        if forms is None:
            warn(f"{file} has no valid Plural-Forms rule, so its plural messages are left out. Add one to its header.")
        for original, translation in zip((entry.msgid, entry.msgid_plural), forms or ("", ""), strict=True):
            if original:
                yield Translation(entry.linenum or 1, (original, "" if entry.fuzzy else translation), languages)


def _plural_indexes(header: str) -> list[int]:
    """Return the form that a `Plural-Forms` header gives for each of `_COUNTS`, or [] if it holds no valid rule."""
    rule = _PLURAL_RULE.search(header)
    try:
        return list(map(gettext.c2py(rule[1].strip()), _COUNTS)) if rule else []
    except (ValueError, SyntaxError, ZeroDivisionError):
        return []


def _singular_and_plural(forms: Mapping[int, str], indexes: list[int]) -> tuple[str, str] | None:
    """Choose among a message's translated forms. Without a rule, only one or two forms have a known meaning."""
    if not indexes and len(forms) > 2:
        return None
    singular, plural, other_plural = (forms.get(index, "") for index in indexes or (0, max(forms), max(forms)))
    return singular, plural or other_plural

"""gettext's PO and POT. polib parses the catalog but would rewrap its comments, so edits are made in the text."""

import gettext
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from babel.messages.plurals import get_plural

from lit_seq.documents.document import Document, Edit, Segment, library
from lit_seq.errors import UserError, warn
from lit_seq.readers.localization import GETTEXT_ENCODING, is_credits
from lit_seq.translation.language_pairs import locale_of
from lit_seq.translation.text.spans import find_markup, mask

_MSGSTR = re.compile(r'(?m)^[ \t]*+msgstr[^\r\n]*(?:\s*+(?:"|msgstr)[^\r\n]*)*')
_HEADER = re.compile(r'(?m)^msgid\s+""\s+(?=msgstr)')
_FLAGS = re.compile(r"(?m)^[ \t]*+(?:(?P<flags>#,)|#\||msg)")  # the flags line, or the line that it would precede
_UNCLOSED = re.compile(r'(?m)^[ \t]*+(?:msg|")(?!.*"[ \t\r]*$)')
_NO_LINE_END = re.compile("[\r\v\f\x1c-\x1e\x85\u2028\u2029]")  # where polib would end a line
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")
_SPECIAL = {"c": "%", "python": "%", "php": "%", "javascript": "%", "python-brace": "{}", "csharp": "{}"}


class Gettext(Document):
    """A gettext catalog. Untranslated entries are filled in, and marked fuzzy."""

    holds_notes = True
    charset = GETTEXT_ENCODING

    def segments(self) -> Iterator[Segment]:
        advice = "Check the file with msgfmt."
        if unclosed := _UNCLOSED.search(self.text):
            raise UserError(f"{self.place(unclosed.start())}: a string is not closed. {advice}")
        try:
            catalog = library("polib").pofile(_NO_LINE_END.sub(" ", self.text) + "\n", encoding="utf-8")
        except OSError as error:
            raise UserError(f"{re.findall(r'line [0-9]+', str(error))[0]}: not valid PO. {advice}") from None
        self._old_header = catalog.metadata
        self._has_plurals = any(entry.msgid_plural for entry in catalog)
        for entry in catalog:
            is_filled = entry.msgstr or any(entry.msgstr_plural.values())
            if entry.msgid and not (is_filled or entry.obsolete or is_credits(entry.msgid, entry.msgctxt)):
                start = self.line_starts[max(entry.linenum - 1, 0)]
                if not (msgstr := _MSGSTR.search(self.text, start)):
                    raise UserError(f"{self.place(start)}: the entry has no msgstr. {advice}")
                for text in filter(None, [entry.msgid, entry.msgid_plural]):
                    yield Segment(text, self.place(start), (start, msgstr, entry))

    def write(self, segments: Sequence[Segment]) -> bytes:
        if not segments:
            return self.data
        header = self._header()
        edits = [] if header == self._old_header else [self._header_edit(header)]
        forms = _plural_forms(header.get("Plural-Forms", ""))
        for start, group in itertools.groupby(segments, lambda segment: segment.context[0]):
            messages = list(group)
            _, msgstr, entry = messages[0].context
            texts = [_escaped(segment.text, entry) for segment in messages]
            new = _msgstr(_for_forms(entry, forms, *texts) if entry.msgid_plural else texts[0])
            edits.append((msgstr.start(), msgstr.end(), new))
            edits += [(start, start, f"# {note}\n") for note in sorted({segment.note for segment in messages}) if note]
            if not entry.fuzzy and (line := _FLAGS.search(self.text, start)):
                offset = line.end() if line["flags"] else line.start()
                edits.append((offset, offset, " fuzzy," if line["flags"] else "#, fuzzy\n"))
        return self.replaced(edits)

    def _header(self) -> dict[str, str]:
        """Return the header, with the fields that a template leaves blank filled in: languages, charset, plurals."""
        header = dict(self._old_header)
        source, target = self.settings.source, self.settings.target
        stated = header.get("Language", "")
        is_other = stated and target and re.split("[-_@]", stated)[0] != target.partition("-")[0]
        if is_other:
            warn(f"A catalog whose Language is {stated} is filled in {target}.")
        elif source.partition("-")[0] not in ("", "en"):  # without it, a reader of the catalog assumes English
            header.setdefault("X-Source-Language", source.replace("-", "_"))
        if target and not stated:
            header["Language"] = target.replace("-", "_")
        if "utf-8" not in header.get("Content-Type", "").lower():
            header["Content-Type"] = "text/plain; charset=UTF-8"
        locale = locale_of(re.split("[@.]", stated)[0] or target)
        if self._has_plurals and ((locale and not stated) or not _plural_forms(header.get("Plural-Forms", ""))):
            if not locale:
                warn("The target's plural forms are unknown, so English's are used. Correct the header Plural-Forms.")
            header["Plural-Forms"] = str(get_plural(locale or "en"))
        return header

    def _header_edit(self, header: dict[str, str]) -> Edit:
        msgstr = _msgstr("".join(f"{key}: {value}\n" for key, value in header.items()))
        if (msgid := _HEADER.search(self.text)) and (old := _MSGSTR.search(self.text, msgid.end())):
            return old.start(), old.end(), msgstr
        return 0, 0, f'msgid ""\n{msgstr}\n\n'


def _plural_forms(header: str) -> list[list[int]]:
    """Return for each form the numbers up to 200 that take it, or [] if the header holds no valid rule."""
    if not (match := _PLURAL_FORMS.search(header)):
        return []
    try:
        rule = gettext.c2py(match[2].strip())
        return [[number for number in range(201) if rule(number) == form] for form in range(int(match[1]))]
    except (ValueError, SyntaxError, ZeroDivisionError):
        return []


def _for_forms(entry: Any, forms: list[list[int]], singular: str, plural: str) -> dict[int, str]:
    """Return the text for each plural form. The form used for n = 1 gets `singular`, and the others `plural`.

    That form gets `plural` too if it is the only one, or if it also covers 21 and `singular` has no placeholder for n.
    """
    has_number = len(find_markup(entry.msgid)) == len(find_markup(entry.msgid_plural))
    texts = {}
    for form, numbers in enumerate(forms):
        is_singular = 1 in numbers and len(forms) > 1 and (has_number or max(numbers) == 1)
        texts[form] = singular if is_singular else plural
    return texts


def _escaped(text: str, entry: Any) -> str:
    """In a format string, double each `%` or brace that the model wrote, which a program would try to fill."""
    signs = "".join(_SPECIAL.get(flag.removesuffix("-format"), "") for flag in entry.flags)
    source = f"{entry.msgid} {entry.msgid_plural}"
    if not set(signs) & set(text) or set(signs) & set(mask(source, find_markup(source))):
        return text
    masked = mask(text, [span for span in find_markup(text) if span.text in source])
    return "".join(char * 2 if masked_char in signs else char for char, masked_char in zip(text, masked, strict=True))


def _msgstr(text: str | dict[int, str]) -> str:
    entry = library("polib").POEntry(**{"msgstr" if isinstance(text, str) else "msgstr_plural": text})
    return str(entry).partition("\n")[2].removesuffix("\n")  # without its msgid

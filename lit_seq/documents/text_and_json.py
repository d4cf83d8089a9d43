"""Plain text, and JSON files of messages."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lit_seq.documents.document import Document, Segment
from lit_seq.errors import UserError

_LINE = re.compile(r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"(?P<colon>\s*+:)?')  # in valid JSON
_BETWEEN_FORMS = " | "  # separates plural forms in vue-i18n and Symfony
_MESSAGE_KEYS = {"message", "defaultMessage"}  # of WebExtensions and of FormatJS
_ABOUT_MESSAGE = {"description", "placeholders"}


class PlainText(Document):
    """A plain text file. Each line is translated on its own, as by `translate`."""

    def segments(self) -> Iterator[Segment]:
        for line in _LINE.finditer(self.text):
            if line[0].strip():
                yield Segment(line[0], self.place(line.start()), line)

    def write(self, segments: Sequence[Segment]) -> bytes:
        return self.replaced((segment.context.start(), segment.context.end(), segment.text) for segment in segments)


class JsonMessages(Document):
    """A JSON message catalog. String values at any depth are translated, except metadata such as descriptions."""

    def segments(self) -> Iterator[Segment]:
        try:
            root = json.loads(self.text, object_pairs_hook=tuple, parse_int=float)  # a key may come twice
            strings = list(_strings(root, _describes_messages(root)))
        except json.JSONDecodeError as error:
            raise UserError(f"line {error.lineno}: not valid JSON ({error.msg}). Mend it there.") from None
        except RecursionError:
            raise UserError("it is nested too deeply to be a file of messages.") from None
        written = (string for string in _STRING.finditer(self.text) if not string["colon"])
        for text, string in zip(strings, written, strict=True):
            if any(map(str.isalpha, text)):
                for form in text.split(_BETWEEN_FORMS):
                    yield Segment(form, self.place(string.start()), (string.span(), text))

    def write(self, segments: Sequence[Segment]) -> bytes:
        edits = []
        for ((start, end), source), forms in itertools.groupby(segments, lambda segment: segment.context):
            if (text := _BETWEEN_FORMS.join(form.text for form in forms)) != source:
                edits.append((start, end, json.dumps(text, ensure_ascii=False)))
        return self.replaced(edits)


def _describes_messages(root: Any) -> bool:
    """Whether each entry is an object with a message, and at most a description and placeholders."""
    if not isinstance(root, tuple) or not all(isinstance(entry, tuple) for _, entry in root):
        return False
    return all(len(keys := dict(entry).keys() - _ABOUT_MESSAGE) == 1 and keys < _MESSAGE_KEYS for _, entry in root)


def _strings(value: Any, is_described: bool, is_kept: bool = False) -> Iterator[str]:
    """Yield the string values in document order, with "" for each that must stay untranslated."""
    if isinstance(value, str):
        yield "" if is_kept else value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, is_described, is_kept)
    elif isinstance(value, tuple):
        has_message = is_described and any(key in _MESSAGE_KEYS and isinstance(item, str) for key, item in value)
        for key, item in value:
            is_metadata = key.startswith("@") or key == "$schema" or (has_message and key in _ABOUT_MESSAGE)
            yield from _strings(item, is_described, is_kept or is_metadata)

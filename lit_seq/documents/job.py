"""The table of formats, and one file on its way through a model: lines out, and bytes back."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import regex

from lit_seq.documents.document import Document, Segment, Settings
from lit_seq.documents.inline import rewrapped, unwrapped
from lit_seq.documents.plain import JsonMessages, PlainText
from lit_seq.documents.web_pages import Html
from lit_seq.errors import UserError, require
from lit_seq.tokenization.tokenizers import one_line
from lit_seq.translation.text.masking import plain_spaces
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Range, find_markup, mask

DOCUMENT_FORMATS: dict[str, type[Document]] = {
    ".txt": PlainText,
    ".json": JsonMessages,
    ".arb": JsonMessages,
    ".html": Html,
    ".htm": Html,
    ".xhtml": Html,
}
LONGEST_LINE = 2000
"""A line of more characters is cut between sentences, so that a server can answer other requests in between."""

# A line break only wraps a sentence if lower case follows, or if a long line ends in a word.
_WRAP = r"(?<=[\w,;]) *+\r?\n *+(?=\p{Ll})|(?<=.{50}[\w,]) ?\r?\n(?=\w)"
_LINE = regex.compile(rf"(?:{_WRAP}|[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029])++")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\ufffe\uffff]")  # which XML cannot hold

Result = Mapping[str, Any]


def format_for(name: str) -> type[Document]:
    """Return the format that a file's extension names."""
    found = DOCUMENT_FORMATS.get(PurePath(name).suffix.lower())
    if found is None:
        raise UserError(f"{name} has none of the extensions {' '.join(DOCUMENT_FORMATS)}. Save it as one of these.")
    return found


class Job:
    """A file, as the `lines` that a model's `search` is to translate.

    Args:
        name: The file's name, which chooses its format and starts each error.
        data: Its content.
        settings: What its format may need to know.
        is_remembered: Whether the translation memory has a text. A segment that it has is not cut into lines.
        split: Returns the parts of a line that is to be cut however short it is, and nothing for the others.
    """

    def __init__(
        self,
        name: str,
        data: bytes,
        settings: Settings,
        is_remembered: Callable[[str], bool] = lambda _: False,
        split: Callable[[str], list[Range]] = lambda _: [],
    ) -> None:
        self.document = format_for(name)(data, settings)
        try:
            require(len(data) <= settings.max_bytes, f"it is over the limit of {settings.max_bytes:,} bytes. Split it.")
            self.segments = list(self.document.segments())
        except UserError as error:
            raise UserError(f"{name}{',' if str(error).startswith('line ') else ':'} {error}") from None
        self._ranges = []
        self.lines: list[str] = []
        for text, *_ in self.segments:
            ranges = list(_lines(text, settings.source, split))
            if len(ranges) > 1 and is_remembered(unwrapped(text.strip())):
                ranges = [(ranges[0][0], ranges[-1][1])]
            self._ranges.append(ranges)
            self.lines += [_for_model(text[start:end]) for start, end in ranges]

    def translated(self, results: Sequence[Result]) -> Iterator[tuple[Segment, list[Result]]]:
        """Given what `search` returned for `lines`, yield each segment translated, with the results for its lines."""
        unused = iter(results)
        for segment, ranges in zip(self.segments, self._ranges, strict=True):
            own = [next(unused) for _ in ranges]
            yield segment._replace(text=_joined(segment.text, ranges, own)), own

    def write(self, results: Sequence[Result]) -> bytes:
        """Return the translated file. Plain text and HTML can be written again, with other results."""
        return self.document.write([segment for segment, _ in self.translated(results)])


def _lines(text: str, language: str, split: Callable[[str], list[Range]]) -> Iterator[Range]:
    for line in _LINE.finditer(text):
        for start, end in split(one_line(line[0])) or _cut(one_line(line[0]), language):
            yield line.start() + start, line.start() + end


def _cut(line: str, language: str) -> list[Range]:
    """Return a line without the spaces at its ends, or its sentences if it is long. A tab may end an empty cell."""
    if not line.strip():
        return []
    if len(line) <= LONGEST_LINE:
        return [(len(line) - len(line.lstrip(" ")), len(line.rstrip(" ")))]
    spans = find_markup(line)
    masked = mask(line, spans)

    def shortened(start: int, end: int) -> list[Range]:
        halves = halve(masked, start, end) if end - start > LONGEST_LINE else []
        return [part for half in halves for part in shortened(*half)] or [(start, end)]

    return [part for sentence in split_sentences(line, spans, language) for part in shortened(*sentence)]


def _for_model(source: str) -> str:
    return unwrapped(source) if "\n" in source else source


def _joined(text: str, ranges: Sequence[Range], results: Sequence[Result]) -> str:
    """Return a text with its ranges translated. One that the model only copied stays as it was written."""
    parts = [""]
    before = (0, 0)
    for (start, end), result in zip(ranges, results, strict=True):
        between = text[before[1] : start]
        if before[1] and not between.strip(" "):  # the two are of one line
            between = separator(text, before, (start, end), parts[-1])
        source = text[start:end]
        translation = one_line(result["text"])
        if plain_spaces(translation) == plain_spaces(_for_model(source)):
            translation = source
        elif "\n" in source:
            translation = rewrapped(translation, source)
        parts += [between, translation if _CONTROL.search(source) else _CONTROL.sub("", translation)]
        before = (start, end)
    return "".join(parts) + text[before[1] :]

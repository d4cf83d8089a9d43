"""The registry of formats, and `Job`, which splits a file into lines to translate and reassembles it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import regex

from lit_seq.documents.document import MEMORY_NOTE, Document, Segment, Settings
from lit_seq.documents.docx import Word
from lit_seq.documents.html import Html
from lit_seq.documents.inline_markup import rewrapped, unwrapped
from lit_seq.documents.markdown import Markdown
from lit_seq.documents.po import Gettext
from lit_seq.documents.spreadsheets import Csv, Excel, Tsv
from lit_seq.documents.subtitles import SubRip, WebVtt
from lit_seq.documents.text_and_json import JsonMessages, PlainText
from lit_seq.documents.xliff import Xliff
from lit_seq.errors import UserError, require
from lit_seq.readers.language_codes import language_code, language_tag
from lit_seq.tokenization.tokenizers import one_line
from lit_seq.translation.text.masking import plain_spaces
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Range, find_markup, mask

DOCUMENT_FORMATS: dict[str, type[Document]] = {
    ".po": Gettext,
    ".pot": Gettext,
    ".xlf": Xliff,
    ".xliff": Xliff,
    ".srt": SubRip,
    ".vtt": WebVtt,
    ".md": Markdown,
    ".markdown": Markdown,
    ".docx": Word,
    ".xlsx": Excel,
    ".csv": Csv,
    ".tsv": Tsv,
    ".txt": PlainText,
    ".json": JsonMessages,
    ".arb": JsonMessages,
    ".html": Html,
    ".htm": Html,
    ".xhtml": Html,
}
MAX_LINE_LENGTH = 2000
"""A line of more characters is cut between sentences, so that a server can answer other requests in between."""

# A line break only wraps a sentence if lower case follows, or if a long line ends in a word.
_WRAP = r"(?<=[\w,;]) *+\r?\n *+(?=\p{Ll})|(?<=.{50}[\w,]) ?\r?\n(?=\w)"
_LINE = regex.compile(rf"(?:{_WRAP}|[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029])++")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\ufffe\uffff]")  # which XML cannot hold

_MIN_LINE_BYTES = 200  # the minimum charged per line, since even a short one takes kilobytes to translate
_BREAK = "<br/>"  # a line break in the translation memory

Result = Mapping[str, Any]
_Piece = tuple[Range, str]  # a span of a segment, and the line that the model gets for it


def format_for(name: str) -> type[Document]:
    """Return the format that a file's extension names."""
    document_class = DOCUMENT_FORMATS.get(PurePath(name).suffix.lower())
    if document_class is None:
        raise UserError(f"{name} has none of the extensions {' '.join(DOCUMENT_FORMATS)}. Save it as one of these.")
    return document_class


class Job:
    """One file's translation. Pass `lines` to a model's `search`, and the results to `write`.

    Args:
        name: The file's name, which chooses its format and starts each error.
        data: The file's content.
        settings: The languages, encoding, columns and size limit.
        is_in_memory: Whether the translation memory has a text. A segment that it has is not cut into lines.
        split: Returns the spans into which a line must be cut, or [] to cut it only if it exceeds `MAX_LINE_LENGTH`.
    """

    def __init__(
        self,
        name: str,
        data: bytes,
        settings: Settings,
        is_in_memory: Callable[[str], bool] = lambda _: False,
        split: Callable[[str], list[Range]] = lambda _: [],
    ) -> None:
        source, target = (language_code(side) if language_tag(side) else "" for side in settings[:2])
        self.document = format_for(name)(data, settings._replace(source=source, target=target))
        too_large = f"it is over the limit of {settings.max_bytes:,} bytes. Split it."
        max_lines = settings.max_bytes // _MIN_LINE_BYTES
        too_much = f"its text is over the limit of {settings.max_bytes:,} characters or {max_lines:,} lines. Split it."
        try:
            require(len(data) <= settings.max_bytes, too_large)
            self.segments = []
            size = 0
            for segment in self.document.segments():
                size += max(len(segment.text), _MIN_LINE_BYTES * (1 + segment.text.count("\n")))
                require(size <= settings.max_bytes, too_much)  # a workbook stores a text once for all its cells
                self.segments.append(segment)
        except UserError as error:
            raise UserError(f"{name}{',' if str(error).startswith('line ') else ':'} {error}") from None
        self._pieces = [_pieces(segment.text, source, is_in_memory, split) for segment in self.segments]
        self.lines = [line for pieces in self._pieces for _, line in pieces]

    def translated(self, results: Sequence[Result]) -> Iterator[tuple[Segment, float]]:
        """Given what `search` returned for `lines`, yield each segment translated, and its lowest `expected_chrf`."""
        unused = iter(results)
        for segment, pieces in zip(self.segments, self._pieces, strict=True):
            outputs = [next(unused) for _ in pieces]
            note = MEMORY_NOTE if outputs and all(result.get("origin") == "memory" for result in outputs) else ""
            chrf = min((result.get("expected_chrf", 100) for result in outputs), default=100)
            yield segment._replace(text=_joined(segment.text, pieces, outputs), note=note), chrf

    def write(self, results: Sequence[Result]) -> bytes:
        """Return the translated file. Plain text and HTML can be written again, with other results."""
        return self.document.write([segment for segment, _ in self.translated(results)])


def _pieces(
    text: str, language: str, is_in_memory: Callable[[str], bool], split: Callable[[str], list[Range]]
) -> list[_Piece]:
    pieces = []
    for line in _LINE.finditer(text):
        for first, last in split(one_line(line[0])) or _cut(one_line(line[0]), language):
            source = line[0][first:last]
            span = (line.start() + first, line.start() + last)
            pieces.append((span, unwrapped(source) if "\n" in source else source))
    if len(pieces) > 1 or "\n" in text.strip():
        whole = (len(text) - len(text.lstrip()), len(text.rstrip()))
        for line in (text.strip().replace("\n", _BREAK), unwrapped(text.strip())):
            if is_in_memory(line):
                return [(whole, line)]
    return pieces


def _cut(line: str, language: str) -> list[Range]:
    """Return a line's span without outer spaces, or its sentences if it is long. Tabs stay: they may delimit cells."""
    if not line.strip():
        return []
    if len(line) <= MAX_LINE_LENGTH:
        return [(len(line) - len(line.lstrip(" ")), len(line.rstrip(" ")))]
    spans = find_markup(line)
    masked = mask(line, spans)

    def shortened(start: int, end: int) -> list[Range]:
        halves = halve(masked, start, end) if end - start > MAX_LINE_LENGTH else []
        return [part for half in halves for part in shortened(*half)] or [(start, end)]

    return [part for sentence in split_sentences(line, spans, language) for part in shortened(*sentence)]


def _joined(text: str, pieces: Sequence[_Piece], results: Sequence[Result]) -> str:
    """Return a text with its pieces translated. One that the model only copied stays as it was written."""
    parts = [""]
    before = (0, 0)
    for ((start, end), line), result in zip(pieces, results, strict=True):
        between = text[before[1] : start]
        if before[1] and not between.strip(" "):  # both pieces come from the same line
            between = separator(text, before, (start, end), parts[-1])
        source = text[start:end]
        translation = one_line(result["text"])
        if plain_spaces(translation) == plain_spaces(line):
            translation = source
        elif _BREAK in line and _BREAK not in source:
            translation = translation.replace(_BREAK, "\n")
        elif "\n" in source:
            translation = rewrapped(translation, source)
        parts += [between, translation if _CONTROL.search(source) else _CONTROL.sub("", translation)]
        before = (start, end)
    return "".join(parts) + text[before[1] :]

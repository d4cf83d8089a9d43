"""A request's text as the lines that a model translates, and what stands between them and is kept."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from typing import Any, NamedTuple

from lit_seq.scoring.confidence import Shaded
from lit_seq.tokenization.tokenizers import one_line
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import Range, find_markup, mask

LONGEST_PIECE = 2000
"""A line of more characters is cut between sentences, so that other requests can be served in between."""

_BLOCKS = re.compile(
    "address|article|aside|blockquote|body|button|caption|d[dlt]|details|div|figcaption|figure|footer|form|h[1-6r]|"
    "head|header|html|legend|li|link|main|meta|nav|[ou]l|option|p|section|select|summary|t[dhr]|table|tbody|tfoot|"
    "thead|title"
)
_UNTRANSLATED = ("script", "style", "pre", "code", "textarea", "svg")
_VOID = ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr")

_IN_LINE = r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"
_LINE = re.compile(f"{_IN_LINE}+")
# These two search what `_Masker` makes of HTML. There, a line break between two words does not end the line.
_HTML_LINE = re.compile(rf"(?:(?<=[\w,;])[ \t]*+\r?\n[ \t]*+(?=\w)|{_IN_LINE})+")
_MARKUP = re.compile(r"\x02\x00*\x03|&(?:[A-Za-z]\w{0,40}|#\w{1,7});")  # an inline tag or an entity


class Piece(NamedTuple):
    """Where in a text something is to be translated, and the line that the model gets for it."""

    range: Range
    line: str


class Document:
    """A text, in the format `text` or `html`."""

    def __init__(self, text: str, is_html: bool, language: str) -> None:
        self._text = text
        self._masked = _Masker().mask(text) if is_html else None
        self.pieces: list[Piece] = []
        for line in _HTML_LINE.finditer(self._masked) if self._masked else _LINE.finditer(text):
            for first, last in _cut(one_line(text[line.start() : line.end()]), language):
                span = slice(line.start() + first, line.start() + last)
                source = _from_html(text[span], self._masked[span]) if self._masked else text[span]
                self.pieces.append(Piece((span.start, span.stop), source))

    def runs(self, translations: Sequence[dict[str, Any]]) -> Iterator[tuple[str, float]]:
        """Yield the translated text in order, each stretch with its confidence, given the pieces' translations."""
        at = 0
        before = None
        for piece, translation in zip(self.pieces, translations, strict=True):
            span = slice(*piece.range)
            between = self._text[at : span.start]
            if before and not between.strip(" "):  # the two are of one line
                between = separator(self._text, before[0], piece.range, before[1])
            yield between, 1.0
            if self._masked:
                yield _to_html(translation["text"], self._text[span], self._masked[span]), 1.0
            else:
                yield from Shaded.of(translation).runs() if "words" in translation else [(translation["text"], 1.0)]
            at = span.stop
            before = piece.range, translation["text"]
        yield self._text[at:], 1.0

    def translated(self, translations: Sequence[dict[str, Any]]) -> str:
        """Return the translated text."""
        return "".join(text for text, _ in self.runs(translations))


def _cut(line: str, language: str) -> list[Range]:
    """Return a line without the spaces at its ends, or its sentences if it is long. A tab may end an empty cell."""
    if not line.strip():
        return []
    if len(line) <= LONGEST_PIECE:
        return [(len(line) - len(line.lstrip(" ")), len(line.rstrip(" ")))]
    spans = find_markup(line)
    masked = mask(line, spans)

    def shortened(start: int, end: int) -> list[Range]:
        halves = halve(masked, start, end) if end - start > LONGEST_PIECE else []
        return [part for half in halves for part in shortened(*half)] or [(start, end)]

    return [part for sentence in split_sentences(line, spans, language) for part in shortened(*sentence)]


class _Masker(HTMLParser):
    """Overwrites all of a page but its text, so that every character keeps its offset.

    An inline tag becomes U+0002, NULs and U+0003. Line breaks stand for the rest: block tags, comments, declarations,
    the elements that are not translated, and a tag that never ends.
    """

    def mask(self, page: str) -> str:
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", page))]
        self._kinds = {0: "text"}  # by the offset at which each token starts
        self._untranslated: list[str] = []  # the name of such an element, once for each that is open
        # The parser raises errors on some entities and marked sections, and `close` takes quadratic time.
        self.feed(page.replace("&", "+").replace("<![", "<!+"))
        self._found("kept")
        masked = []
        for start, end in itertools.pairwise([*self._kinds, len(page)]):
            if self._kinds[start] == "tag":
                masked.append("\x02".ljust(end - start - 1, "\x00") + "\x03")
            else:
                masked.append(page[start:end] if self._kinds[start] == "text" else "\n" * (end - start))
        return "".join(masked)

    def _found(self, kind: str) -> None:
        line, column = self.getpos()
        self._kinds[self._line_starts[line - 1] + column] = "kept" if self._untranslated else kind

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "p" and self._untranslated == ["p"]:  # a paragraph needs no end tag, and holds no other
            self._untranslated.clear()
        is_marked = tag not in _VOID and (dict(attrs).get("translate") or "").lower() == "no"
        if tag in self._untranslated[:1] or (not self._untranslated and (is_marked or tag in _UNTRANSLATED)):
            self._untranslated.append(tag)
        self._found("kept" if _BLOCKS.fullmatch(tag) else "tag")

    def handle_endtag(self, tag: str) -> None:
        self._found("kept" if _BLOCKS.fullmatch(tag) else "tag")
        if tag in self._untranslated[:1]:
            self._untranslated.pop()

    def handle_data(self, data: str) -> None:
        self._found("text")

    def handle_comment(self, data: str) -> None:
        self._found("kept")

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]


def _from_html(source: str, masked: str) -> str:
    """Return the line for the model: on one line, and with the entities of letters and punctuation decoded."""
    characters = list(source)
    for entity in _MARKUP.finditer(masked):
        decoded = html.unescape(entity[0])
        if len(decoded) == 1 and decoded.isprintable() and decoded not in "<>&":
            characters[entity.start() : entity.end()] = [decoded] + [""] * (len(entity[0]) - 1)
    return _single_spaced("".join(characters))


def _single_spaced(text: str) -> str:
    return re.sub(" +", " ", one_line(text))


def _to_html(translation: str, source: str, masked: str) -> str:
    """Escape all markup but the source's own, and wrap the translation at about the places where the source wraps."""
    own = [source[match.start() : match.end()] for match in _MARKUP.finditer(masked)]
    as_written = {_single_spaced(markup): markup for markup in own}
    parts = re.findall("|".join([*map(re.escape, as_written), "."]), translation, re.DOTALL)
    parts = [as_written.get(part) or html.escape(part, quote=False) for part in parts]
    spaces = [index for index, part in enumerate(parts) if part == " "] or [len(parts)]
    parts.append("")
    gaps = re.findall(r"[ \t\r\n]+", masked)
    for number, gap in enumerate(gaps):
        if "\n" in gap:
            index = spaces[number * len(spaces) // len(gaps)]
            parts[index] = parts[index].removeprefix(" ") + gap
    return "".join(parts)

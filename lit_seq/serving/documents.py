"""A request's text as the lines that a model translates, and what stands between them and is kept."""

import html
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lit_seq.scoring.shading import Shaded
from lit_seq.tokenization.segments import one_line
from lit_seq.translation.text.scripts import Range
from lit_seq.translation.text.sentences import halve, separator, split_sentences
from lit_seq.translation.text.spans import find_markup, mask

LONGEST_PIECE = 2000
"""A line of more characters is cut between sentences, so that other requests can be served in between."""

_LINE_BREAK = r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"
_ATTRIBUTES = r"""(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+"""
_TAG = rf"</?[A-Za-z]{_ATTRIBUTES}>"
_BLOCKS = (
    "address|article|aside|blockquote|body|button|caption|d[dlt]|details|div|figcaption|figure|footer|form|h[1-6r]|"
    "head|header|html|legend|li|link|main|meta|nav|[ou]l|option|p|section|select|summary|t[dhr]|table|tbody|tfoot|"
    "thead|title"
)
_WRAP = re.compile(r"(?<=[\w,;])[ \t]*+\r?\n[ \t]*+(?=\w)")  # a line break within a sentence of HTML
_KEPT = re.compile(
    rf"(?is)(?P<kept><(script|style|pre|code|textarea|svg|(?!img|input|br)\w++(?=[^<>]*\stranslate=.?no))\b.*?(?:</\2\s*>|\Z)"
    rf"|<!--.*?(?:-->|\Z)|<[!?][^<>]*+>|</?(?:{_BLOCKS})(?=[\s/>]){_ATTRIBUTES}>|{_LINE_BREAK})|{_TAG}"
)
_MARKUP = re.compile(rf"({_TAG}|&(?:[A-Za-z]\w{{0,40}}|#\w{{1,7}});)")


class Piece(NamedTuple):
    """Where in a text something is to be translated, and the line that the model gets for it."""

    range: Range
    line: str


class Document:
    """A text, in the format `text` or `html`."""

    def __init__(self, text: str, is_html: bool, language: str) -> None:
        self._text, self._is_html, self.pieces = text, is_html, list[Piece]()
        if is_html:
            text = _WRAP.sub(lambda wrap: " " * len(wrap[0]), text)
        found = _KEPT.finditer(text) if is_html else re.finditer(f"(?P<kept>{_LINE_BREAK})", text)
        at = 0
        for start, end in [*(match.span() for match in found if match["kept"]), (len(text), len(text))]:
            for first, last in _cut(text[at:start], language):
                line = text[at + first : at + last]
                self.pieces.append(Piece((at + first, at + last), _with_letters(line) if is_html else line))
            at = end

    def runs(self, translations: Sequence[dict[str, Any]]) -> Iterator[tuple[str, float]]:
        """Yield the translated text in order, each stretch with its confidence, given the pieces' translations."""
        at, before = 0, None
        for piece, translation in zip(self.pieces, translations, strict=True):
            between = self._text[at : piece.range[0]]
            if before and not between.strip(" "):  # the two are of one line
                between = separator(self._text, before[0], piece.range, before[1])
            yield between, 1.0
            if self._is_html:
                yield _wrapped(_escaped(translation["text"], piece.line), self._text[slice(*piece.range)]), 1.0
            else:
                yield from Shaded.of(translation).runs() if "words" in translation else [(translation["text"], 1.0)]
            at, before = piece.range[1], (piece.range, translation["text"])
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
        return [each for half in halves for each in shortened(*half)] or [(start, end)]

    return [each for sentence in split_sentences(line, spans, language) for each in shortened(*sentence)]


def _with_letters(line: str) -> str:
    """Spell out the entities that stand for letters and punctuation, which the model should read."""

    def plain(match: re.Match[str]) -> str:
        text = html.unescape(match[0]) if match[0][0] == "&" else match[0]
        return text if len(text) == 1 and text.isprintable() and text not in "<>&" else match[0]

    return _MARKUP.sub(plain, re.sub(" +", " ", one_line(line)))


def _wrapped(translation: str, source: str) -> str:
    """Put the source's line breaks back, each at the space that is about as far into the translation."""
    for wrap in _WRAP.finditer(source):
        spaces = [found.start() for found in re.finditer(rf"{_TAG}|(?<=\S)( )", translation) if found[1]]
        aim = len(translation) * wrap.start() / len(source)
        at = min(spaces, key=lambda place: abs(place - aim), default=len(translation))
        translation = translation[:at] + wrap[0].lstrip(" \t") + translation[at + 1 :]
    return translation


def _escaped(translation: str, source: str) -> str:
    """Let no markup through but the source's own."""
    known = set(_MARKUP.findall(source))
    return "".join(part if part in known else html.escape(part, quote=False) for part in _MARKUP.split(translation))

"""Preprocessing: masking spans, and normalising case and punctuation to match the training corpus."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_seq.decoding.options import Hypothesis
from lit_seq.tokenization.tokenizers import UNK
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import Case, capitalize, starts_small, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.quotes import APOSTROPHES, is_quote
from lit_seq.translation.text.sentences import PunctuatedSentence
from lit_seq.translation.text.spans import (
    LETTER,
    PLACEHOLDER_TOKENS,
    SILENT,
    TRAILING_PUNCTUATION,
    Kind,
    Range,
    Span,
    find_markup,
    inline,
    is_identifier,
    is_letter,
    is_line_break,
    mask,
    pattern,
)

SHOWN, REPLACED, REMOVED = range(3)
"""How a span is presented to the model. Each failure to reproduce the span moves it to the next level."""

_SPACE_ENTITY = r"&(?:nbsp|#0*160|#[xX]0*[aA]0|#8239);"
_ODD_SPACE = pattern(rf"(?P<space>[\xa0\u2007\u202f]|{_SPACE_ENTITY})|\xad|&(?:shy|#0*173|#[xX]0*[aA][dD]);")
_EMPTY_ELEMENT = pattern(rf">(?:{_SPACE_ENTITY}|\xa0)++</")
LIST_MARKS = pattern(r"\s*+(?:(?:[-*+•◦‣▪·–—]|#{1,6}|>++|\[[ xX]\]|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}\.(?! \p{Ll}))\s++)*+")
"""The indent of a line, and the marks of a list, a heading or a quotation in Markdown."""
_ACCELERATOR = pattern(
    rf"(?<![{LETTER}_&\x14])(?:\p{{Lu}}\p{{Ll}}*+(?=[_&]\p{{Ll}}))?(?P<mark>[_&])\p{{L}}++(?![_&;\d])"
)
_STOP = pattern(r"(?<!\.)\.(?:\s|$)")
_MAX_LABEL_WORDS = 8


class MaskedSpan(NamedTuple):
    """A `span` of a sentence, the `replacement` that the model reads instead ("" if none), and the latter's `start`."""

    span: Span
    replacement: str
    start: int

    @property
    def range(self) -> Range:
        """Where the replacement starts and ends."""
        return self.start, self.start + len(self.replacement)


class Candidate(NamedTuple):
    """A translation of a segment: its `text` and, if the model produced it, the source ids and the hypothesis."""

    text: str
    source_ids: Sequence[int] = ()
    hypothesis: Hypothesis | None = None


@dataclass
class Segment:
    """The unit of translation, usually one sentence of a line. Each step of the pipeline fills in more fields.

    Attributes:
        range: The segment's character range in its line.
        written: The original text in that range.
        spans: The protected spans, numbers and quotation marks of `written`, in order.
        failures: For each span, how often the model has failed to reproduce it.
        counts_quotes: Whether the translation must have as many quotation marks as `source` has.
        prefix: The token ids that the translation is forced to start with.
        source: The preprocessed text that the model reads.
        masked: The spans with their positions in `source`, except the quotation marks that the model reads.
        length: The number of characters in `source` before final punctuation was added or changed.
        upper: Whether the translation is to be in upper case.
        small: Whether the translation is to start with a lower-case letter.
        ending: The original final punctuation, if the translation is to have the same.
        ids: The token ids of `source`; empty if there is nothing to translate.
        translations: The postprocessed translations, best first.
    """

    range: Range
    written: str
    spans: Sequence[Span] = ()
    failures: Counter[Span] = field(default_factory=Counter)
    counts_quotes: bool = False
    prefix: list[int] = field(default_factory=list)
    source: str = ""
    masked: list[MaskedSpan] = field(default_factory=list)
    length: int = 0
    upper: bool = False
    small: bool = False
    ending: str | None = None
    ids: list[int] = field(default_factory=list)
    translations: list[Candidate] = field(default_factory=list)

    def translation(self, rank: int) -> Candidate:
        """Return the translation at this n-best rank, or the last one if there are fewer."""
        return self.translations[: rank + 1][-1]


def plain_spaces(line: str) -> str:
    """Replace no-break spaces by plain ones and drop soft hyphens, except in markup and at the ends of the line."""
    if not _ODD_SPACE.search(line):
        return line
    kept = find_markup(_ODD_SPACE.sub(lambda odd: " " * len(odd[0]), line))
    kept += [Span(empty.start(), empty.end(), Kind.STANDALONE, "") for empty in _EMPTY_ELEMENT.finditer(line)]
    masked = mask(line, kept)
    start = len(line) - len(line.lstrip())
    for odd in reversed(list(_ODD_SPACE.finditer(masked, start, len(line.rstrip())))):
        line = line[: odd.start()] + (" " if odd["space"] else "") + line[odd.end() :]
    return line


class Accelerator(NamedTuple):
    """A menu's keyboard accelerator, as in `Save _As` or `&Open`: its `mark`, the `letter` after it, and its offset."""

    mark: str = ""
    letter: str = ""
    place: int = 0

    @classmethod
    def of(cls, line: str) -> "Accelerator":
        """Find a line's only accelerator. Before lower case it needs a short label, since `_init` may be a name."""
        if line.count("_") != 1 and line.count("&") != 1:
            return cls()
        masked = mask(line, [span for span in find_markup(line) if not is_identifier(span)])
        matches = list(_ACCELERATOR.finditer(masked))
        if len(matches) != 1 or masked.count(matches[0]["mark"]) != 1:
            return cls()
        place = matches[0].start("mark")
        is_label = len(line.split()) <= _MAX_LABEL_WORDS and not _STOP.search(line)
        return cls(line[place], line[place + 1], place) if is_label or line[place + 1].isupper() else cls()

    def take_out(self, line: str) -> str:
        """Return the line without the mark."""
        return line[: self.place] + line[self.place + len(self.mark) :]

    def put_back(self, translation: str, segment: Segment) -> str:
        """Mark the same letter, preferably word-initial, or else the first letter. Chinese gets `(&O)` appended."""
        masked = mask(translation, find_markup(translation))
        letters = [at for at, char in enumerate(masked) if char.isalpha() and is_letter(char)]
        if translation == segment.written:
            place = self.place - segment.range[0]
        elif letters:
            same = [at for at in letters if masked[at].lower() == self.letter.lower()]
            place = min(same, key=lambda at: is_letter(masked[at - 1 : at]), default=letters[0])
        else:
            end = len(translation.rstrip(" .…:："))
            return f"{translation[:end]}({self.mark}{self.letter.upper()}){translation[end:]}"
        return translation[:place] + self.mark + translation[place:]


def encode(segment: Segment, vocabulary: Vocabulary) -> Segment:
    """Mask a sentence's spans, normalise its case and final punctuation to the training corpus's, and tokenize it."""
    stats = stats_of(vocabulary)
    written = segment.written
    spans = sorted(set(segment.spans) - _shown_quotes(segment))
    prose = mask(written, [span for span in spans if span.kind is not Kind.TERM])
    case = Case.of(prose) if stats.follows_case else Case.USUAL
    recases = stats.follows_case and (stats.capitalizes or case is not Case.LOWER)
    recase = truecasers(vocabulary)[0].for_sentence(prose) if recases else str
    source, masked = _replace(written, spans, _replacements(segment, spans, vocabulary, recase), recase)
    segment.source = source
    segment.masked = masked
    segment.length = len(source)
    segment.upper = case is Case.UPPER

    if stats.follows_case and stats.capitalizes:
        segment.small = not segment.upper and starts_small(prose.lstrip(f" {SILENT}"))
        starts_masked = masked and masked[0].span.kind in (Kind.PLACEHOLDER, Kind.NUMBER) and masked[0].start == 0
        if len(capitalized := capitalize(source)) == len(source) and not starts_masked:
            segment.source = capitalized
    ended = PunctuatedSentence.of(segment.source)
    ends_masked = ended.ending and any(span.replacement and span.range[1] > len(ended.body) for span in masked)
    segment.ending = ended.ending if stats.follows_ending and not ends_masked else None
    if stats.stop and segment.ending not in (None, "."):
        last = ended.ending[-1:]
        segment.source = ended.with_ending(last if last and last in stats.endings else stats.stop)
    (segment.ids,) = vocabulary.source.encode([segment.source])
    return segment


def _shown_quotes(segment: Segment) -> set[Span]:
    """Return the quotation marks left in the model's input: all but failed, escaped and unpaired single ones."""
    quotes = [span for span in segment.spans if is_quote(span) and not segment.failures[span] and "\\" not in span.text]
    singles = [quote for quote in quotes if segment.written[quote.start] in APOSTROPHES]
    are_paired = singles and singles[0].kind is Kind.OPENING and singles[-1].kind is Kind.CLOSING
    return set(quotes) if are_paired else set(quotes) - set(singles)


def _replacements(
    segment: Segment, spans: Sequence[Span], vocabulary: Vocabulary, recase: Callable[[str], str]
) -> Iterator[str]:
    """Yield what the model reads for each span. Tags and emoji are always taken out.

    A model that has no placeholder tokens gets stand-ins that are easy to copy: `X21`, or `21` for a number.
    """
    copies_marks = stats_of(vocabulary).copies_marks
    tokens = iter(PLACEHOLDER_TOKENS)
    stand_ins = (str(number) for number in range(21, 100) if str(number) not in segment.written)
    for span in spans:
        written = segment.written[span.start : span.end]
        level = segment.failures[span]
        if span.kind is Kind.TERM:
            term = recase(written)  # a single-token word is left to the model, which knows it well
            yield inline(span.text) if copies_marks and len(vocabulary.source.encode([term])[0]) > 1 else term
        elif span.kind.value in SILENT:
            yield ""
        elif span.kind is Kind.NUMBER and level == SHOWN:
            yield written
        elif copies_marks:
            yield next(tokens, "")
        elif level == SHOWN and UNK not in vocabulary.source.encode([written])[0]:
            yield written
        elif level < REMOVED and (stand_in := next(stand_ins, "")):
            yield stand_in if span.kind is Kind.NUMBER else f"X{stand_in}"
        else:
            yield ""


def _replace(
    written: str, spans: Sequence[Span], replacements: Iterator[str], recase: Callable[[str], str]
) -> tuple[str, list[MaskedSpan]]:
    """Return the sentence with its spans replaced and the spacing repaired, and where each replacement starts."""
    chars: list[str] = []
    masked = []
    at = 0
    owes_space = False

    def write(text: str) -> None:
        nonlocal owes_space
        if text:
            needs_space = owes_space and chars and not (text[0].isspace() or text[0] in TRAILING_PUNCTUATION)
            text = text if chars else text.lstrip()
            chars.extend(f" {text}" if needs_space else text)
            owes_space = False

    for span, replacement in zip(spans, replacements, strict=True):
        write(recase(written[at : span.start]))
        is_word = span.kind is Kind.PLACEHOLDER or is_line_break(span)
        while not replacement and chars and chars[-1].isspace():
            owes_space = bool(chars.pop())
        owes_space |= is_word and bool(chars) and is_letter(chars[-1])
        write(replacement)
        masked.append(MaskedSpan(span, replacement, len(chars) - len(replacement)))
        owes_space |= is_word and bool(replacement) and is_letter(written[span.end : span.end + 1])
        at = span.end
    write(recase(written[at:]))
    return "".join(chars), masked

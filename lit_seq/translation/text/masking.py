"""Preprocessing: from a sentence as it was written to one like those that the model was trained on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lit_seq.decoding.options import Hypothesis
from lit_seq.tokenization.tokenizers import UNK
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import Case, capitalize, starts_small, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.sentences import Punctuated
from lit_seq.translation.text.spans import (
    CLINGING,
    PLACEHOLDER_TOKENS,
    SILENT,
    Kind,
    Range,
    Span,
    inline,
    is_letter,
    is_line_break,
    mask,
)

_FAMILIAR = {Kind.PLACEHOLDER: 20, Kind.NUMBER: 200}  # how often the targets must have had each token


class MaskedSpan(NamedTuple):
    """A `span` of a sentence, the `replacement` that the model reads for it if any, and that one's `start`."""

    span: Span
    replacement: str
    start: int

    @property
    def range(self) -> Range:
        """Where the replacement starts and ends."""
        return self.start, self.start + len(self.replacement)


@dataclass
class Segment:
    """What of a line is translated at once, mostly a sentence. Each step of the pipeline fills in more of it.

    Attributes:
        range: Where it is in its line.
        written: Its text there.
        source: The text that the model reads.
        masked: Its protected spans, in order.
        length: How much of `source` stands for what was written. The rest is an added stop.
        upper: Whether the translation is to be in capitals.
        small: Whether it is to start without one.
        ending: Its final punctuation, if the translation is to have the same.
        ids: The tokens of `source`; none if there is nothing to translate.
        prefix: The tokens that its translation is forced to start with.
        hypotheses: What the model wrote, best first.
        translations: The same as finished text. Without hypotheses, the one text that stands for it.
    """

    range: Range
    written: str
    source: str = ""
    masked: list[MaskedSpan] = field(default_factory=list)
    length: int = 0
    upper: bool = False
    small: bool = False
    ending: str | None = None
    ids: list[int] = field(default_factory=list)
    prefix: list[int] = field(default_factory=list)
    hypotheses: list[Hypothesis] = field(default_factory=list)
    translations: list[str] = field(default_factory=list)


def masked_segment(place: Range, written: str, spans: Sequence[Span], vocabulary: Vocabulary) -> Segment:
    """Mask the `spans` of a sentence, and give it the case and the final punctuation that the model knows."""
    stats = stats_of(vocabulary)
    prose = mask(written, [span for span in spans if span.kind is not Kind.TERM])
    case = Case.of(prose) if stats.follows_case else Case.USUAL
    recase = str if case is Case.USUAL or (case is Case.LOWER and not stats.capitalizes) else truecasers(vocabulary)[0]
    source, masked = _replace(written, spans, _replacements(written, spans, vocabulary, recase), recase)
    segment = Segment(place, written, source, masked, len(source), upper=case is Case.UPPER)

    if stats.follows_case and stats.capitalizes:
        segment.small = not segment.upper and starts_small(prose.lstrip(f" {SILENT}"))
        starts_masked = masked and masked[0].span.kind is Kind.PLACEHOLDER and masked[0].start == 0
        if len(capitalized := capitalize(source)) == len(source) and not starts_masked:
            segment.source = capitalized
    ended = Punctuated.of(segment.source)
    ends_masked = ended.ending and any(span.replacement and span.range[1] > len(ended.body) for span in masked)
    if stats.follows_ending and not ends_masked:
        segment.ending = ended.ending
        if stats.stop and ended.ending != ".":
            last = ended.ending[-1:]
            segment.source = ended.with_ending(last if last and last in stats.endings else stats.stop)
    return segment


def with_terms(written: str, spans: Sequence[Span]) -> str:
    """Return text that needs no model: only its glossary terms are translated."""
    for span in reversed(spans):
        if span.kind is Kind.TERM:
            written = written[: span.start] + span.text + written[span.end :]
    return written


def _replacements(
    written: str, spans: Sequence[Span], vocabulary: Vocabulary, recase: Callable[[str], str]
) -> Iterator[str]:
    """Yield what the model reads for each span. Tags and emoji are always taken out."""
    is_taught = stats_of(vocabulary).copies_marks
    tokens = iter(PLACEHOLDER_TOKENS if is_taught else ())
    for span in spans:
        if span.kind is Kind.TERM:
            term = recase(written[span.start : span.end])  # a word that the model knows well is better left to it
            yield inline(span.text) if is_taught and len(vocabulary.source.encode([term])[0]) > 1 else term
        elif span.kind is Kind.NUMBER and not _is_large_number(written, span, vocabulary):
            yield span.text
        elif span.kind in (Kind.NUMBER, Kind.PLACEHOLDER):
            yield next(tokens, "") or (span.text if _is_familiar(span, vocabulary) else "")
        else:
            yield ""


def _is_large_number(written: str, span: Span, vocabulary: Vocabulary) -> bool:
    """Whether a number is a word of its own, unlike the `3` of `3rd`, and the model would have to spell it."""
    if is_letter(written[span.start - 1 : span.start]) or is_letter(written[span.end : span.end + 1]):
        return False
    ids = vocabulary.source.encode([span.text])[0]
    return len(span.text) > 1 and (len(ids) > 1 or ids == [UNK])


def _is_familiar(span: Span, vocabulary: Vocabulary) -> bool:
    """Whether the model has had practice at copying spans like this one."""
    ids = vocabulary.target.encode([span.text])[0]
    is_usual = span.kind is Kind.NUMBER or span.text[0] in "%{$&"
    return is_usual and UNK not in ids and all(vocabulary.counts[index] >= _FAMILIAR[span.kind] for index in ids)


def _replace(
    written: str, spans: Sequence[Span], replacements: Iterator[str], recase: Callable[[str], str]
) -> tuple[str, list[MaskedSpan]]:
    """Return the sentence with replacements for its spans, spaced as if it had been written so."""
    chars: list[str] = []
    masked = []
    at = 0
    owes_space = False

    def write(text: str) -> None:
        nonlocal owes_space
        if text:
            needs_space = owes_space and chars and not (text[0].isspace() or text[0] in CLINGING)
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

"""From a sentence as it was written to one like those that the model was trained on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lit_seq.special_ids import UNK
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import Case, capitalize, starts_small, truecasers
from lit_seq.translation.text.endings import Ended
from lit_seq.translation.text.habits import habits_of
from lit_seq.translation.text.scripts import CLINGING, Range, find_words, is_letter
from lit_seq.translation.text.spans import MARKS, SILENT, Kind, Span, inline, is_line_break, mask

_FAMILIAR = {Kind.PLACEHOLDER: 20, Kind.NUMBER: 200}  # how often the targets must have held each token


class Held(NamedTuple):
    """A span that is held back from the model.

    Attributes:
        span: The span, at its place in the sentence as it was written.
        stand_in: What the model reads for it; nothing if it is taken out.
        start: Where that is in the `source`.
    """

    span: Span
    stand_in: str
    start: int

    @property
    def range(self) -> Range:
        """Where the stand-in starts and ends."""
        return self.start, self.start + len(self.stand_in)


@dataclass
class Sentence:
    """A sentence, and how to make its translation like it.

    Attributes:
        written: As the line had it.
        source: What the model reads; nothing if there is nothing to translate.
        held: Its spans, in order.
        length: How much of `source` stands for what was written. The rest is an added stop.
        upper: Whether the translation is to be in capitals.
        small: Whether it is to start without one.
        ending: Its final punctuation, if that is to follow the source's.
    """

    written: str
    source: str
    held: list[Held]
    length: int = 0
    upper: bool = False
    small: bool = False
    ending: str | None = None

    def words(self) -> list[Range]:
        """Return the words of `source`. A stand-in is one."""
        return find_words(self.source[: self.length], [each.range for each in self.held if each.stand_in])


def prepare(written: str, spans: Sequence[Span], vocabulary: Vocabulary) -> Sentence:
    """Hold back the `spans` of a sentence, and give it the case and the final punctuation that the model knows."""
    habits = habits_of(vocabulary)
    prose = mask(written, [span for span in spans if span.kind is not Kind.TERM]) if spans else written
    case = Case.of(prose) if habits.follows_case else Case.USUAL
    recase = str if case is Case.USUAL or (case is Case.LOWER and not habits.capitalizes) else truecasers(vocabulary)[0]
    source, held = _hold_back(written, spans, _stand_ins(written, spans, vocabulary, recase), recase)
    sentence = Sentence(written, source, held, len(source), upper=case is Case.UPPER)

    if habits.follows_case and habits.capitalizes:
        sentence.small = not sentence.upper and starts_small(prose.lstrip(f" {SILENT}"))
        capitalized = capitalize(source)
        if len(capitalized) == len(source) and not (
            held and held[0].span.kind is Kind.PLACEHOLDER and held[0].start == 0
        ):
            sentence.source = capitalized
    ended = Ended.of(sentence.source)
    is_of_span = ended.ending and any(each.stand_in and each.range[1] > len(ended.body) for each in held)
    if habits.follows_ending and not is_of_span:
        sentence.ending, last = ended.ending, ended.ending[-1:]
        if habits.stop and ended.ending != ".":
            sentence.source = ended.with_ending(last if last and last in habits.endings else habits.stop)
    return sentence


def _stand_ins(
    written: str, spans: Sequence[Span], vocabulary: Vocabulary, recase: Callable[[str], str]
) -> Iterator[str]:
    """Yield what the model reads for each span. Tags and emoji are always taken out."""
    is_taught = habits_of(vocabulary).copies_marks
    marks = iter(MARKS if is_taught else ())
    for span in spans:
        if span.kind is Kind.TERM:
            term = recase(written[span.start : span.end])  # a word that the model knows well is better left to it
            yield inline(span.text) if is_taught and len(vocabulary.source.encode([term])[0]) > 1 else term
        elif span.kind is Kind.NUMBER and not _is_large_number(written, span, vocabulary):
            yield span.text
        elif span.kind in (Kind.NUMBER, Kind.PLACEHOLDER):
            yield next(marks, "") or (span.text if _is_familiar(span, vocabulary) else "")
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


def _hold_back(
    written: str, spans: Sequence[Span], stand_ins: Iterator[str], recase: Callable[[str], str]
) -> tuple[str, list[Held]]:
    """Return the sentence with stand-ins for its spans, spaced as if it had been written so."""
    chars: list[str] = []
    held, at, owes_space = [], 0, False

    def write(text: str) -> None:
        nonlocal owes_space
        if text:
            needs_space = owes_space and chars and not (text[0].isspace() or text[0] in CLINGING)
            chars.extend(" " + text if needs_space else text if chars else text.lstrip())
            owes_space = False

    for span, stand_in in zip(spans, stand_ins, strict=True):
        write(recase(written[at : span.start]))
        is_word = span.kind is Kind.PLACEHOLDER or is_line_break(span)
        while not stand_in and chars and chars[-1].isspace():
            owes_space = bool(chars.pop())
        owes_space |= is_word and bool(chars) and is_letter(chars[-1])
        write(stand_in)
        held.append(Held(span, stand_in, len(chars) - len(stand_in)))
        owes_space |= is_word and bool(stand_in) and is_letter(written[span.end : span.end + 1])
        at = span.end
    write(recase(written[at:]))
    return "".join(chars), held

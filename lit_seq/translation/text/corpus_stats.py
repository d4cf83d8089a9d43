"""Statistics of a model's training corpus, which decide how its input is preprocessed."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import Case, starts_small
from lit_seq.translation.text.sentences import Punctuated, split_sentences
from lit_seq.translation.text.spans import LETTER, UNSPACED, find_markup, find_numbers, number_value, pattern

_WORD = pattern(rf"{LETTER}{{2,}}|[[{UNSPACED}]&&\p{{L}}]")
_RARE = 0.003  # an ending that fewer lines have is not learned


@dataclass(frozen=True)
class CorpusStats:
    """What a model was trained on. The defaults leave nearly everything to it.

    Attributes:
        language: The source's locale, as in `de` or `pt_BR`, or "" if it is unknown. `for_direction` sets it.
        target_language: The target's.
        several_sentences: Whether a source is best left whole, since many held several sentences or none.
        translates: Whether it writes sentences of another language, rather than corrections or single words.
        follows_case: Whether the targets were cased as their sources were.
        capitalizes: Whether the sources started with a capital.
        follows_ending: Whether the targets had no final punctuation where their sources had none.
        stop: What a source ended in, if nearly all had final punctuation.
        endings: Which of `?` and `!` the model has learned.
        keeps_markup: Whether the targets had their sources' markup.
        keeps_numbers: Whether they had their sources' numbers.
        needs_letters: Whether a line without any has nothing to translate, as it has for a model that reads digits.
        augmented: Whether training varies the pairs.
        copies_marks: Whether that teaches it to copy placeholder tokens, and terms given inline.
    """

    language: str = ""
    target_language: str = ""
    several_sentences: bool = False
    translates: bool = False
    follows_case: bool = False
    capitalizes: bool = False
    follows_ending: bool = False
    stop: str = ""
    endings: str = ""
    keeps_markup: bool = True
    keeps_numbers: bool = True
    needs_letters: bool = True
    augmented: bool = False
    copies_marks: bool = False

    @classmethod
    def measure(cls, pairs: Sequence[tuple[str, str]], language: str) -> Self:
        """Read them off a sample of the training pairs."""
        words = [[_WORD.findall(text.lower()) for text in pair] for pair in pairs]
        has_sentences = _share(min(map(len, pair)) > 1 for pair in words) > 0.4
        copied = _share(word in known for source, target in words for known in [set(source)] for word in target)
        translates = has_sentences and copied < 0.6
        markup = [[{span.text for span in find_markup(text)} for text in pair] for pair in pairs]
        numbers = [[{number_value(span.text) for span in find_numbers(text)} for text in pair] for pair in pairs]
        lost_markup = [not source & target for source, target in markup if source or target]
        lost_numbers = [not source <= target for source, target in numbers if source]
        few = len(pairs) / 50  # fewer show nothing
        counts = (len(split_sentences(source, find_markup(source), language)) for source, _ in pairs)
        keeps_numbers = len(lost_numbers) < few or _share(lost_numbers) < (0.75 if translates else 0.2)
        letterless = _share(not any(map(str.isalpha, source)) for source, _ in pairs)
        stats = cls(
            language=language,
            several_sentences=_share(count > 1 for count in counts) > 1 / 3 or not has_sentences,
            translates=translates,
            keeps_markup=len(lost_markup) < 5 * few or _share(lost_markup) < 0.5,
            keeps_numbers=keeps_numbers and letterless < 0.5,
            needs_letters=letterless < (0.5 if keeps_numbers else 0.01),
        )
        return stats._with_style(pairs) if translates else stats

    def _with_style(self, pairs: Sequence[tuple[str, str]]) -> Self:
        ended = [(Punctuated.of(source), Punctuated.of(target)) for source, target in pairs]
        stops = Counter(source.punctuation for source, _ in ended if source.ending == ".")
        is_ended = stops and _share(bool(source.ending) for source, _ in ended) > 0.8
        return dataclasses.replace(
            self,
            follows_case=_share(_changes_case(*pair) for pair in pairs) < 0.2,
            capitalizes=_share(starts_small(source) for source, _ in pairs) < 0.5,
            follows_ending=_share(bool(target.ending) and not source.ending for source, target in ended) < 0.2,
            stop=stops.most_common(1)[0][0] if is_ended else "",
            endings="".join(mark for mark in "?!" if _share(source.ending == mark for source, _ in ended) > _RARE),
        )


@functools.lru_cache(maxsize=16)
def stats_of(vocabulary: Vocabulary) -> CorpusStats:
    """Return the statistics that a model's checkpoint holds. One that has none is taken to translate sentences."""
    stored = vocabulary.habits or {"translates": True}
    return CorpusStats(**{name: value for name, value in stored.items() if name in CorpusStats.__dataclass_fields__})


def _changes_case(source: str, target: str) -> bool:
    if source.lower() == source.upper() or target.lower() == target.upper():
        return False
    cases = [(starts_small(text), Case.of(text) is Case.UPPER) for text in (source, target)]
    return cases[0] != cases[1]


def _share(facts: Iterable[bool]) -> float:
    facts = list(facts)
    return sum(facts) / max(len(facts), 1)

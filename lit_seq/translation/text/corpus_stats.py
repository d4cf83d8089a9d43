"""Statistics of a model's training corpus, which decide how its input is preprocessed."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import Case, starts_small
from lit_seq.translation.text.sentences import PunctuatedSentence, split_sentences
from lit_seq.translation.text.spans import LETTER, UNSPACED, find_markup, find_numbers, number_value, pattern

SentenceSetting = Literal["auto", "split", "keep"]
CaseSetting = Literal["auto", "truecase", "keep"]
Pair = tuple[str, str]

_WORD = pattern(rf"{LETTER}{{2,}}|[[{UNSPACED}]&&\p{{L}}]")
_RARE = 0.003  # final punctuation that a smaller share of lines has is not learned
_MEASURED_PAIRS = 1000
_ENOUGH_SENTENCES = 50
_SETTINGS = ("several_sentences", "follows_case", "capitalizes")


@dataclass(frozen=True)
class CorpusStats:
    """Properties of the training corpus that switch preprocessing steps on or off. The defaults preprocess little.

    Attributes:
        language: The source's locale, as in `de` or `pt_BR`, or "" if it is unknown. `for_direction` sets it.
        target_language: The target's locale, in the same form.
        several_sentences: Whether `sentences` is `keep`: by default, if many sources held several sentences or none.
        translates: Whether the targets were sentences of another language, rather than corrections or single words.
        follows_case: Whether `case` is `truecase`: by default, if the targets were cased as their sources were.
        capitalizes: Whether the sources started with a capital.
        follows_ending: Whether the targets had no final punctuation where their sources had none.
        stop: The sources' usual full stop, if nearly all had final punctuation; otherwise "".
        endings: Which of `?` and `!` ended enough sources for the model to learn them.
        keeps_markup: Whether the targets preserved their sources' markup.
        keeps_numbers: Whether the targets preserved their sources' numbers.
        needs_letters: Whether a line without letters is copied untranslated. False for a model that reads digits.
        augmented: Whether training uses data augmentation.
        copies_marks: Whether the augmentation teaches the model to copy placeholder tokens and inline terms.
    """

    language: str = ""
    target_language: str = ""
    several_sentences: bool = False
    translates: bool = False
    follows_case: bool = False
    capitalizes: bool = True
    follows_ending: bool = False
    stop: str = ""
    endings: str = ""
    keeps_markup: bool = True
    keeps_numbers: bool = True
    needs_letters: bool = True
    augmented: bool = False
    copies_marks: bool = False

    @classmethod
    def measure(cls, pairs: Sequence[Pair], language: str) -> Self:
        """Compute the statistics from a sample of training pairs. Word-list entries do not count for sentence style."""
        if has_sentences(pairs):
            sentences = _sentences(pairs, _MEASURED_PAIRS)
        else:
            phrases = [pair for pair in pairs if _min_words(pair) > 1]
            sentences = phrases if len(phrases) > 0.4 * len(pairs) else []
        stats = cls(language=language, several_sentences=True)
        if sentences:
            stats = stats._with_style(sentences)
        return stats._with_spans(pairs[:_MEASURED_PAIRS])

    def _with_style(self, pairs: Sequence[Pair]) -> Self:
        counts = (len(split_sentences(source, find_markup(source), self.language)) for source, _ in pairs)
        words = [(set(_WORD.findall(source.lower())), _WORD.findall(target.lower())) for source, target in pairs]
        translates = _share(word in source for source, target in words for word in target) < 0.6
        ended = [(PunctuatedSentence.of(source), PunctuatedSentence.of(target)) for source, target in pairs]
        adds_endings = _share(bool(target.ending) and not source.ending for source, target in ended) >= 0.2
        stops = Counter(source.punctuation for source, _ in ended if source.ending == ".")
        is_ended = stops and _share(bool(source.ending) for source, _ in ended) > 0.8
        return dataclasses.replace(
            self,
            several_sentences=_share(count > 1 for count in counts) > 1 / 3,
            translates=translates,
            follows_case=translates and _share(_changes_case(*pair) for pair in pairs) < 0.2,
            capitalizes=_share(starts_small(source) for source, _ in pairs) < 0.5,
            follows_ending=translates and not adds_endings,
            stop=stops.most_common(1)[0][0] if is_ended else "",
            endings="".join(mark for mark in "?!" if _share(source.ending == mark for source, _ in ended) > _RARE),
        )

    def _with_spans(self, pairs: Sequence[Pair]) -> Self:
        markup = [[{span.text for span in find_markup(text)} for text in pair] for pair in pairs]
        numbers = [[{number_value(span.text) for span in find_numbers(text)} for text in pair] for pair in pairs]
        lost_markup = [not source & target for source, target in markup if source or target]
        lost_numbers = [not source <= target for source, target in numbers if source]
        few = max(len(pairs) / 50, 2)  # fewer examples are no evidence
        keeps_numbers = len(lost_numbers) <= few or _share(lost_numbers) < (0.75 if self.translates else 0.2)
        letterless = _share(not any(map(str.isalpha, source)) for source, _ in pairs)
        return dataclasses.replace(
            self,
            keeps_markup=len(lost_markup) < max(len(pairs) / 10, few) or _share(lost_markup) < 0.5,
            keeps_numbers=keeps_numbers and letterless < 0.5,
            needs_letters=letterless < (0.5 if keeps_numbers else 0.01),
        )

    def inheriting(self, earlier: Mapping[str, Any], pairs: Sequence[Pair]) -> Self:
        """Merge these statistics, measured on the fine-tuning `pairs`, with the `earlier` ones of the trained model.

        The model keeps its sentence splitting and case handling, and all its style settings if few pairs are sentences.
        """
        known = CorpusStats.of(earlier)
        if has_sentences(pairs):
            names = [name for name in _SETTINGS if name in earlier]
        else:
            names = [*_SETTINGS, "translates", "follows_ending", "stop", "endings"]
        inherited = {name: getattr(known, name) for name in names}
        return dataclasses.replace(self, copies_marks=self.copies_marks or known.copies_marks, **inherited)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """Build the statistics from a checkpoint's `habits`, ignoring unknown keys."""
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    def settings(self) -> dict[str, str]:
        """Return the values of the options `sentences` and `case` that these statistics imply."""
        return {
            "sentences": "keep" if self.several_sentences else "split",
            "case": "truecase" if self.follows_case else "keep",
        }

    def summary(self) -> str:
        """Say what `translate` will do by default, and what it will leave to the model."""
        text = ", ".join(f"{name}: {value}" for name, value in self.settings().items())
        steps = {"final punctuation": self.follows_ending, "markup": self.keeps_markup, "numbers": self.keeps_numbers}
        if left := [name for name, is_on in steps.items() if not is_on]:
            text += f"; left to the model: {', '.join(left)}"
        return text


@functools.lru_cache(maxsize=16)
def stats_of(vocabulary: Vocabulary) -> CorpusStats:
    """Return the corpus statistics stored in a vocabulary. Without any, the model is assumed to translate sentences."""
    return CorpusStats.of(vocabulary.habits or {"translates": True})


@functools.lru_cache(maxsize=16)
def with_settings(vocabulary: Vocabulary, sentences: SentenceSetting, case: CaseSetting) -> Vocabulary:
    """Return the vocabulary with a user's `sentences` and `case` in the statistics of all its languages."""
    chosen = {}
    if sentences != "auto":
        chosen["several_sentences"] = sentences == "keep"
    if case != "auto":
        chosen["follows_case"] = case == "truecase"
    if not chosen:
        return vocabulary
    languages = {name: dict(facts) for name, facts in (vocabulary.languages or {}).items()}
    for facts in languages.values():
        if "habits" in facts:
            facts["habits"] = facts["habits"] | chosen
    habits = {**(vocabulary.habits or {"translates": True}), **chosen}
    return dataclasses.replace(vocabulary, habits=habits, languages=languages or None)


def has_sentences(pairs: Sequence[Pair]) -> bool:
    """Whether enough of the pairs are full sentences to measure case and punctuation style on."""
    return len(_sentences(pairs, _ENOUGH_SENTENCES)) == _ENOUGH_SENTENCES


def _min_words(pair: Pair) -> int:
    return min(len(_WORD.findall(text)) for text in pair)


def _sentences(pairs: Sequence[Pair], limit: int) -> list[Pair]:
    """Return the first pairs that are too long for a dictionary's entries."""
    return list(itertools.islice((pair for pair in pairs if _min_words(pair) > 2), limit))


def _changes_case(source: str, target: str) -> bool:
    if source.lower() == source.upper() or target.lower() == target.upper():
        return False
    cases = [(starts_small(text), Case.of(text) is Case.UPPER) for text in (source, target)]
    return cases[0] != cases[1]


def _share(facts: Iterable[bool]) -> float:
    facts = list(facts)
    return sum(facts) / max(len(facts), 1)

"""Training pairs rewritten as people type them, or as `preparing.py` will hand them to the model."""

import functools
from collections.abc import Callable, Sequence
from random import Random

from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import capitalize, truecasers
from lit_seq.translation.text.endings import Ended
from lit_seq.translation.text.habits import habits_of
from lit_seq.translation.text.lexicon import Lexicon
from lit_seq.translation.text.scripts import Range, is_letter
from lit_seq.translation.text.spans import MARKS, Kind, find_markup, find_numbers, inline, mask

Pair = tuple[str, str]
Edit = tuple[Range, str]
_LESSONS = (0.35, 0.5, 0.15)  # the shares of careless text, marks and terms
_BESIDE = 0.6


class TextAugmenter:
    """Gives a pair one of three lessons: careless case and punctuation, marks to copy, or terms given inline.

    Terms follow Dinu et al. (2019), with marks around a term in the place of their source factors.

    Args:
        vocabulary: The model's.
        sample: Returns some training pairs, from which to learn which words translate each other.
    """

    def __init__(self, vocabulary: Vocabulary, sample: Callable[[], Sequence[Pair]]) -> None:
        self._vocabulary, self._habits, self._sample = vocabulary, habits_of(vocabulary), sample

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._sample())

    def __call__(self, source: list[int], target: list[int], seed: int) -> tuple[list[int], list[int]]:
        """Return the ids of another form of the pair."""
        random, tokenizers = Random(seed), (self._vocabulary.source, self._vocabulary.target)
        pair = tokenizers[0].decode(source), tokenizers[1].decode(target)
        if self._habits.copies_marks:
            (lesson,) = random.choices([self._careless, self._with_marks, self._with_terms], _LESSONS)
            varied = _with_own_marks(*pair, random) or lesson(*pair, random)
        else:
            varied = self._careless(*pair, random)
        return (
            source if varied[0] == pair[0] else tokenizers[0].encode([varied[0]])[0],
            target if varied[1] == pair[1] else tokenizers[1].encode([varied[1]])[0],
        )

    def _careless(self, source: str, target: str, random: Random) -> Pair:
        if self._habits.follows_case and self._habits.capitalizes:
            guessed = truecasers(self._vocabulary)[0](source.upper() if random.random() < 0.5 else source.lower())
            source = capitalize(guessed if random.random() < 0.7 else source.lower())
        if self._habits.follows_ending and random.random() < 0.3:
            source = source.replace(", ", " ")
            ended = Ended.of(source), Ended.of(target)
            if ended[0].ending == ended[1].ending == "." and random.random() < 0.5:
                return ended[0].with_ending(""), ended[1].with_ending("")
        return source, target

    def _with_marks(self, source: str, target: str, random: Random) -> Pair:
        """Put marks for some words, or else beside them, where they must disturb nothing."""
        is_beside, edits = random.random() < _BESIDE, (list[Edit](), list[Edit]())
        links = self._some_links(source, target, random, 3 if is_beside else 2, power=0 if is_beside else 2)
        for link, mark in zip(links, random.sample(MARKS, len(links)), strict=True):
            is_after = random.random() < 0.3
            for side, text, (start, end) in zip(edits, (source, target), link, strict=True):
                word, space = text[start:end], " " * is_letter(text[start])
                beside = word + space + mark if is_after else mark + space + word
                side.append(((start, end), beside if is_beside else mark))
        return _edited(source, edits[0]), _edited(target, edits[1])

    def _with_terms(self, source: str, target: str, random: Random) -> Pair:
        links = self._some_links(source, target, random, 2, power=2)
        return _edited(source, [(place, inline(target[start:end])) for place, (start, end) in links]), target

    def _some_links(self, source: str, target: str, random: Random, most: int, power: int) -> list[tuple[Range, Range]]:
        """Draw words by a power of their length: the long ones are the names and terms, and the short ones grammar."""
        links = self._lexicon.links(source, target)
        weights = [len(source[start:end].encode()) ** power for (start, end), _ in links]
        return list(dict.fromkeys(random.choices(links, weights, k=random.randint(1, most)))) if links else []


def _with_own_marks(source: str, target: str, random: Random) -> Pair | None:
    """Put marks for the placeholders and the numbers that both sides have once, if there are any."""
    sides = []
    for text in (source, target):
        markup = find_markup(text)
        spans = [span for span in markup if span.kind is Kind.PLACEHOLDER] + find_numbers(mask(text, markup))
        sides.append({span.text: (span.start, span.end) for span in spans if text.count(span.text) == 1})
        if not sides[-1]:
            return None
    shared = [text for text in sides[0] if text in sides[1] and len(text) > 1]
    marks = list(zip(shared, random.sample(MARKS, len(MARKS)), strict=False))
    edits = [[(side[text], mark) for text, mark in marks] for side in sides]
    return (_edited(source, edits[0]), _edited(target, edits[1])) if shared else None


def _edited(text: str, edits: Sequence[Edit]) -> str:
    for (start, end), replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text

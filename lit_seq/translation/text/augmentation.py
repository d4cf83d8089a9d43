"""Data augmentation: training pairs rewritten as people type them, or as masking will hand them to the model."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
import regex

from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import capitalize, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.sentences import Punctuated
from lit_seq.translation.text.spans import (
    LETTER,
    PLACEHOLDER_TOKENS,
    UNSPACED,
    Kind,
    Range,
    find_markup,
    find_numbers,
    inline,
    is_letter,
    mask,
    pattern,
)

Pair = tuple[str, str]
Edit = tuple[Range, str]
_SHARES = (0.35, 0.5, 0.15)  # of case noise, placeholder tokens and inline terms
_BESIDE = 0.6  # the share of placeholder tokens that stand beside a word, and not in its place
_WORD = pattern(rf"{LETTER}+(?:-{LETTER}+)*|[[{UNSPACED}]&&\p{{L}}]\p{{M}}*")
_MAX_WORDS = 40  # in a sentence that is counted, since time grows with the square
_LINKED = 0.3  # the Dice coefficient from which two words count as translations
_RELATED = 0.05


class TextAugmenter:
    """Gives a pair noise in its case and punctuation, or placeholder tokens to copy, or terms inline.

    Terms follow Dinu et al. (2019), with marks around a term in the place of their source factors.

    Args:
        vocabulary: The model's.
        sample: Returns some training pairs, from which to learn which words translate each other.
    """

    def __init__(self, vocabulary: Vocabulary, sample: Callable[[], Sequence[Pair]]) -> None:
        self._vocabulary = vocabulary
        self._stats = stats_of(vocabulary)
        self._sample = sample

    @functools.cached_property
    def _lexicon(self) -> "Lexicon":
        return Lexicon(self._sample())

    def __call__(self, source: list[int], target: list[int], seed: int) -> tuple[list[int], list[int]]:
        """Return the ids of another form of the pair."""
        random = Random(seed)
        tokenizers = self._vocabulary.source, self._vocabulary.target
        pair = tokenizers[0].decode(source), tokenizers[1].decode(target)
        if self._stats.copies_marks:
            (change,) = random.choices([self._with_noise, self._with_placeholders, self._with_terms], _SHARES)
            varied = _with_spans_masked(*pair, random) or change(*pair, random)
        else:
            varied = self._with_noise(*pair, random)
        return (
            source if varied[0] == pair[0] else tokenizers[0].encode([varied[0]])[0],
            target if varied[1] == pair[1] else tokenizers[1].encode([varied[1]])[0],
        )

    def _with_noise(self, source: str, target: str, random: Random) -> Pair:
        if self._stats.follows_case and self._stats.capitalizes:
            guessed = truecasers(self._vocabulary)[0](source.upper() if random.random() < 0.5 else source.lower())
            source = capitalize(guessed if random.random() < 0.7 else source.lower())
        if self._stats.follows_ending and random.random() < 0.3:
            source = source.replace(", ", " ")
            ended = Punctuated.of(source), Punctuated.of(target)
            if ended[0].ending == ended[1].ending == "." and random.random() < 0.5:
                return ended[0].with_ending(""), ended[1].with_ending("")
        return source, target

    def _with_placeholders(self, source: str, target: str, random: Random) -> Pair:
        """Put placeholder tokens for some words, or else beside them, where they must disturb nothing."""
        is_beside = random.random() < _BESIDE
        edits: tuple[list[Edit], list[Edit]] = [], []
        links = self._some_links(source, target, random, 3 if is_beside else 2, power=0 if is_beside else 2)
        for link, mark in zip(links, random.sample(PLACEHOLDER_TOKENS, len(links)), strict=True):
            is_after = random.random() < 0.3
            for side, text, (start, end) in zip(edits, (source, target), link, strict=True):
                space = " " if is_letter(text[start]) else ""
                beside = text[start:end] + space + mark if is_after else mark + space + text[start:end]
                side.append(((start, end), beside if is_beside else mark))
        return _edited(source, edits[0]), _edited(target, edits[1])

    def _with_terms(self, source: str, target: str, random: Random) -> Pair:
        links = self._some_links(source, target, random, 2, power=2)
        return _edited(source, [(place, inline(target[start:end])) for place, (start, end) in links]), target

    def _some_links(
        self, source: str, target: str, random: Random, limit: int, power: int
    ) -> list[tuple[Range, Range]]:
        """Draw words by a power of their length: the long ones are the names and terms, and the short ones grammar."""
        links = self._lexicon.links(source, target)
        weights = [len(source[start:end].encode()) ** power for (start, end), _ in links]
        return list(dict.fromkeys(random.choices(links, weights, k=random.randint(1, limit)))) if links else []


def _with_spans_masked(source: str, target: str, random: Random) -> Pair | None:
    """Put placeholder tokens for the placeholders and the numbers that both sides have once, if there are any."""
    sides = []
    for text in (source, target):
        markup = find_markup(text)
        spans = [span for span in markup if span.kind is Kind.PLACEHOLDER] + find_numbers(mask(text, markup))
        sides.append({span.text: (span.start, span.end) for span in spans if text.count(span.text) == 1})
        if not sides[-1]:
            return None
    shared = [text for text in sides[0] if text in sides[1] and len(text) > 1]
    marks = list(zip(shared, random.sample(PLACEHOLDER_TOKENS, len(PLACEHOLDER_TOKENS)), strict=False))
    edits = [[(side[text], mark) for text, mark in marks] for side in sides]
    return (_edited(source, edits[0]), _edited(target, edits[1])) if shared else None


def _edited(text: str, edits: Sequence[Edit]) -> str:
    for (start, end), replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


class Lexicon:
    """Which words of a pair translate each other, by their Dice coefficients in a sample of pairs."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        (sources, source_lines), (targets, target_lines) = (_numbered(side) for side in zip(*pairs, strict=True))
        counts = [np.bincount(np.concatenate(lines)) for lines in (source_lines, target_lines)]
        lines = zip(source_lines, target_lines, strict=True)
        met = np.concatenate([(rows[:, None] * len(targets) + columns).ravel() for rows, columns in lines])
        met, together = np.unique(met, return_counts=True)
        rows, columns = np.divmod(met, max(len(targets), 1))
        dice = 2 * together / (counts[0][rows] + counts[1][columns])
        kept = (together > 1) & (dice > _RELATED)
        self._dice = defaultdict[str, dict[str, float]](dict)
        for row, column, value in zip(rows[kept].tolist(), columns[kept].tolist(), dice[kept].tolist(), strict=True):
            self._dice[sources[row]][targets[column]] = value

    def links(self, source: str, target: str) -> list[tuple[Range, Range]]:
        """Return the stretches of a pair that surely translate each other. None overlaps another.

        Two words are linked if each is the other's one best match. Their neighbours join them if they match best too.
        """
        sources, targets = (list(_WORD.finditer(text))[:_MAX_WORDS] for text in (source, target))
        if not (sources and targets):
            return []
        words, spellings = ([word[0].lower() for word in side] for side in (sources, targets))
        dice = np.zeros((len(words), len(spellings)))
        for row, word in enumerate(words):
            dice[row] = list(map(self._dice.get(word, {}).get, spellings, itertools.repeat(0.0)))
        of_source, of_target = (np.where(dice.max(axis) > 0, dice.argmax(axis), -1).tolist() for axis in (1, 0))
        links = []
        for row in np.flatnonzero(dice.max(1) >= _LINKED).tolist():
            column = of_source[row]
            if of_target[column] == row and words.count(words[row]) == spellings.count(spellings[column]) == 1:
                links.append((_run(sources, of_source, row), _run(targets, of_target, column)))
        return links


def _numbered(lines: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
    """Return all distinct words, and for each line the numbers of its own among them."""
    numbers = defaultdict[str, int](itertools.count().__next__)
    words = (dict.fromkeys(_WORD.findall(line.lower())[:_MAX_WORDS]) for line in lines)
    numbered = [np.fromiter(map(numbers.__getitem__, line), np.int64) for line in words]
    return list(numbers), numbered


def _run(words: list[regex.Match[str]], matches: list[int], place: int) -> Range:
    """Return the stretch of the words around `place` that have its best match."""
    first = last = place
    while first and matches[first - 1] == matches[place]:
        first -= 1
    while last + 1 < len(matches) and matches[last + 1] == matches[place]:
        last += 1
    return words[first].start(), words[last].end()

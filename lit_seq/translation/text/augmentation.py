"""Data augmentation: case and punctuation noise, and placeholders, names and inline terms for a model to copy.

A bilingual lexicon, learned from word co-occurrence in the pairs, finds the words to replace on both sides.
"""

import functools
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Self

import numpy as np
import regex

from lit_seq.data.dataset import AUGMENTATION_MARGIN
from lit_seq.tokenization.tokenizers import UNK, Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.text.casing import capitalize, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.sentences import PunctuatedSentence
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
_NAMED = 0.44  # the share of rewrites that get made-up names
_SHARES = (0.35, 0.5, 0.15)  # among the others: of case noise, placeholder tokens and inline terms
_BESIDE = 0.6  # the share of placeholder tokens that stand beside a word, and not in its place
_SUBJECT = 0.4  # the share of pairs in which one of the phrases to replace is near the start
_APPOSED = 0.25  # the share of names that follow a phrase, and do not replace it
_TWO_WORDS = 0.15  # the share of names that have two words
_ACCENTED = 0.08  # the share of their words that get an accent, so that letters which the corpus lacks are copied too
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_SAME_SCRIPT = 0.35  # the overlap of the sides' letter frequencies from which names are copied between them
_SPELLED_WORD = pattern(rf"(?:[\p{{L}}--[{UNSPACED}]]\p{{M}}*){{3,}}")
_LETTER_WITH_MARKS = pattern(r"\P{M}\p{M}*")
Link = tuple[Range, Range]
_WORD = pattern(rf"{LETTER}+(?:-{LETTER}+)*|[[{UNSPACED}]&&\p{{L}}]\p{{M}}*")
_WORD_BEFORE = pattern(rf"(?r)({LETTER}+(?:-{LETTER}+)*) ")
_MAX_LEXICON_WORDS = 40  # in a sentence that is counted, since time grows with the square
_LINK_DICE = 0.3  # the Dice coefficient from which two words count as translations
_NEIGHBOUR_DICE = 0.1  # the Dice coefficient above which the words before a link may join it
_RELATED_DICE = 0.05


@dataclass
class Lexicon:
    """A bilingual lexicon: the Dice coefficient `dice[source word][target word]` in a sample of sentence pairs."""

    dice: dict[str, dict[str, float]]

    @classmethod
    def measure(cls, pairs: Sequence[tuple[str, str]]) -> Self:
        """Build the lexicon from the co-occurrence counts of the words in `pairs`."""
        (sources, source_lines), (targets, target_lines) = (_numbered(side) for side in zip(*pairs, strict=True))
        counts = [np.bincount(np.concatenate(lines)) for lines in (source_lines, target_lines)]
        lines = zip(source_lines, target_lines, strict=True)
        cells = np.concatenate([(rows[:, None] * len(targets) + columns).ravel() for rows, columns in lines])
        cells, together = np.unique(cells, return_counts=True)
        rows, columns = np.divmod(cells, max(len(targets), 1))
        dice = 2 * together / (counts[0][rows] + counts[1][columns])
        kept = (together > 1) & (dice > _RELATED_DICE)
        by_word = defaultdict[str, dict[str, float]](dict)
        for row, column, value in zip(rows[kept].tolist(), columns[kept].tolist(), dice[kept].tolist(), strict=True):
            by_word[sources[row]][targets[column]] = value
        return cls(dict(by_word))

    def links(self, source: str, target: str) -> list[Link]:
        """Return the source and target character ranges that reliably translate each other. None overlaps another.

        Two words are linked if each occurs once and is the other's best match. Neighbours with that best match join in.
        """
        sources, targets = (list(_WORD.finditer(text))[:_MAX_LEXICON_WORDS] for text in (source, target))
        if not (sources and targets):
            return []
        words, spellings = ([word[0].lower() for word in side] for side in (sources, targets))
        dice = [list(map(self.dice.get(word, {}).get, spellings, itertools.repeat(0.0))) for word in words]
        of_source = _best_matches(dice)
        of_target = _best_matches(zip(*dice, strict=True))
        links = []
        for row, column in enumerate(of_source):
            is_mutual = dice[row][column] >= _LINK_DICE and of_target[column] == row
            if is_mutual and words.count(words[row]) == spellings.count(spellings[column]) == 1:
                links.append((_run(sources, of_source, row), _run(targets, of_target, column)))
        return links

    def widened(self, source: str, target: str, link: Link, count: int) -> Link:
        """Extend a link by up to `count` words before it, as long as those translate each other too."""
        for _ in range(count):
            (source_start, source_end), (target_start, target_end) = link
            word = _WORD_BEFORE.match(source, 0, source_start)
            other = _WORD_BEFORE.match(target, 0, target_start)
            if word and other and self.dice.get(word[1].lower(), {}).get(other[1].lower(), 0) > _NEIGHBOUR_DICE:
                link = (word.start(), source_end), (other.start(), target_end)
        return link


class TextAugmenter:
    """Augments a pair with case and punctuation noise, placeholder tokens or made-up names to copy, or inline terms.

    Inline terms follow Dinu et al. (2019), with marker tokens around a term instead of their source factors.

    Args:
        vocabulary: The model's vocabulary for the direction of the pairs.
        measure: A function that takes the class `Lexicon` or `NameMaker`, and returns one fitted to training pairs.
    """

    def __init__(self, vocabulary: Vocabulary, measure: Callable[[Any], Any]) -> None:
        self._vocabulary = vocabulary
        self._stats = stats_of(vocabulary)
        self._measure = measure

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return self._measure(Lexicon)

    @functools.cached_property
    def _names(self) -> "NameMaker":
        return self._measure(NameMaker)

    def __call__(self, source: list[int], target: list[int], seed: int) -> tuple[list[int], list[int]]:
        """Return the source and target ids of an augmented version of the pair."""
        random = Random(seed)
        tokenizers = self._vocabulary.source, self._vocabulary.target
        pair = tokenizers[0].decode(source), tokenizers[1].decode(target)
        if random.random() < _NAMED:
            varied = self._with_names(*pair, random)
        elif self._stats.copies_marks:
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
            ended = PunctuatedSentence.of(source), PunctuatedSentence.of(target)
            if ended[0].ending == ended[1].ending == "." and random.random() < 0.5:
                return ended[0].with_ending(""), ended[1].with_ending("")
        return source, target

    def _with_placeholders(self, source: str, target: str, random: Random) -> Pair:
        """Replace aligned phrases by placeholder tokens on both sides, or insert such tokens beside aligned words."""
        is_beside = random.random() < _BESIDE
        edits: tuple[list[Edit], list[Edit]] = [], []
        if is_beside:
            links = self._some_links(source, target, random, 3, power=0)
        else:
            links = self._some_phrases(source, target, random)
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

    def _with_names(self, source: str, target: str, random: Random) -> Pair:
        """Replace or follow up to two aligned phrases by a made-up name, within `AUGMENTATION_MARGIN` extra tokens."""
        if not self._names.words:
            return source, target
        tokenizers = self._vocabulary.source, self._vocabulary.target
        edits: tuple[list[Edit], list[Edit]] = [], []
        growth = 0
        for link in self._some_phrases(source, target, random):
            name = self._names.make(random)
            is_apposed = random.random() < _APPOSED
            phrases = source[slice(*link[0])], target[slice(*link[1])]
            replacements = [f"{phrase} {name}" if is_apposed else name for phrase in phrases]
            sides = zip(tokenizers, phrases, replacements, strict=True)
            encoded = [tokenizer.encode([old, new]) for tokenizer, old, new in sides]
            is_spelled = all(_is_spelled(name, tokenizer) for tokenizer in self._vocabulary.tokenizers)
            added = max(len(new) - len(old) for old, new in encoded)
            if is_spelled and growth + added <= AUGMENTATION_MARGIN:
                growth += added
                for side, place, replacement in zip(edits, link, replacements, strict=True):
                    side.append((place, replacement))
        return _edited(source, edits[0]), _edited(target, edits[1])

    def _some_phrases(self, source: str, target: str, random: Random) -> list[Link]:
        """Sample up to two aligned words, often with the words before them, as a name has no article or adjective."""
        links = self._lexicon.links(source, target)
        if not links:
            return []
        lengths = [end - start for (start, end), _ in links]
        first, second = (
            self._lexicon.widened(source, target, link, random.randint(0, 1))
            for link in random.choices(links, lengths, k=2)
        )
        if random.random() < _SUBJECT:
            (link,) = random.choices(links[:3], [length**2 for length in lengths[:3]])
            first = self._lexicon.widened(source, target, link, 2)
        overlap = any(one[0] < other[1] and other[0] < one[1] for one, other in zip(first, second, strict=True))
        return [first] if overlap else [first, second]

    def _some_links(self, source: str, target: str, random: Random, limit: int, power: int) -> list[Link]:
        """Sample up to `limit` aligned words, weighted by `length ** power`, since names and terms tend to be long."""
        links = self._lexicon.links(source, target)
        weights = [len(source[start:end].encode()) ** power for (start, end), _ in links]
        return list(dict.fromkeys(random.choices(links, weights, k=random.randint(1, limit)))) if links else []


def _with_spans_masked(source: str, target: str, random: Random) -> Pair | None:
    """Mask the placeholders and numbers that occur once on each side. Return None if there are none."""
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


def _is_spelled(name: str, tokenizer: Tokenizer) -> bool:
    """Whether a name is split into known subwords. A whole word of the vocabulary should be translated, not copied."""
    (ids,) = tokenizer.encode([name])
    return UNK not in ids and len(ids) > len(name.split())


def _edited(text: str, edits: Sequence[Edit]) -> str:
    for (start, end), replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


@dataclass
class NameMaker:
    """Makes up names from fragments of a corpus's words, so that they split into rare subwords, as real names do.

    Attributes:
        words: The distinct words of both sides. There are none if the sides' scripts differ, since a name is then
            transliterated, and not copied.
        is_cased: Whether both sides have capitals.
    """

    words: list[str]
    is_cased: bool

    @classmethod
    def measure(cls, pairs: Sequence[Pair]) -> Self:
        """Collect the words of `pairs`."""
        is_cased = sum(all(text != text.lower() for text in pair) for pair in pairs) > len(pairs) / 20
        source, target = (" ".join(side).lower() for side in zip(*pairs, strict=True))
        words = _SPELLED_WORD.findall(" ".join({*source.split(), *target.split()}))
        return cls(sorted(set(words)) if _letter_overlap(source, target) >= _SAME_SCRIPT else [], is_cased)

    def make(self, random: Random) -> str:
        """Return a name of one word or two."""
        return " ".join(self._make_word(random) for _ in range(2 if random.random() < _TWO_WORDS else 1))

    def _make_word(self, random: Random) -> str:
        letters: list[str] = []
        for word in random.choices(self.words, k=random.choice((2, 2, 3, 3, 4))):
            spelling = _LETTER_WITH_MARKS.findall(word)
            start = random.randrange(len(spelling)) if letters else 0
            letters += spelling[start : start + random.randint(1, 4)]
        if random.random() < _ACCENTED:
            place = random.randrange(len(letters))
            accented = [unicodedata.normalize("NFC", letters[place] + accent) for accent in _ACCENTS]
            letters[place] = random.choice([letter for letter in accented if len(letter) == 1] or [letters[place]])
        word = "".join(letters)
        return word.capitalize() if self.is_cased else word


def _letter_overlap(source: str, target: str) -> float:
    """Return the share of their letters that two texts have in common, from 0 to 1."""
    counts = [Counter(filter(str.isalpha, text[:100_000])) for text in (source, target)]
    totals = [side.total() for side in counts]
    return sum(min(counts[0][letter] / totals[0], counts[1][letter] / totals[1]) for letter in counts[0] & counts[1])


def _numbered(lines: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
    """Return the distinct words of all lines, and for each line the indices of its words in that list."""
    numbers = defaultdict[str, int](itertools.count().__next__)
    words = (dict.fromkeys(_WORD.findall(line.lower())[:_MAX_LEXICON_WORDS]) for line in lines)
    numbered = [np.fromiter(map(numbers.__getitem__, line), np.int64) for line in words]
    return list(numbers), numbered


def _best_matches(dice: Iterable[Sequence[float]]) -> list[int]:
    """Return the index of each row's greatest coefficient, or -1 if all are 0."""
    return [row.index(best) if (best := max(row)) else -1 for row in dice]


def _run(words: list[regex.Match[str]], matches: list[int], place: int) -> Range:
    """Return the character range of the consecutive words around index `place` that share its best match."""
    first = last = place
    while first and matches[first - 1] == matches[place]:
        first -= 1
    while last + 1 < len(matches) and matches[last + 1] == matches[place]:
        last += 1
    return words[first].start(), words[last].end()

"""A bilingual lexicon, learned from word co-occurrence in sentence pairs."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import regex

from lit_seq.translation.text.spans import LETTER, UNSPACED, Range, pattern

Link = tuple[Range, Range]
_WORD = pattern(rf"{LETTER}+(?:-{LETTER}+)*|[[{UNSPACED}]&&\p{{L}}]\p{{M}}*")
_WORD_BEFORE = pattern(rf"(?r)({LETTER}+(?:-{LETTER}+)*) ")
_MAX_WORDS = 40  # in a sentence that is counted, since time grows with the square
_LINKED = 0.3  # the Dice coefficient from which two words count as translations
_NEIGHBOURS = 0.1  # the Dice coefficient above which the words before a link may join it
_RELATED = 0.05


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
        kept = (together > 1) & (dice > _RELATED)
        by_word = defaultdict[str, dict[str, float]](dict)
        for row, column, value in zip(rows[kept].tolist(), columns[kept].tolist(), dice[kept].tolist(), strict=True):
            by_word[sources[row]][targets[column]] = value
        return cls(dict(by_word))

    def links(self, source: str, target: str) -> list[Link]:
        """Return the source and target character ranges that reliably translate each other. None overlaps another.

        Two words are linked if each occurs once and is the other's best match. Neighbours with that best match join in.
        """
        sources, targets = (list(_WORD.finditer(text))[:_MAX_WORDS] for text in (source, target))
        if not (sources and targets):
            return []
        words, spellings = ([word[0].lower() for word in side] for side in (sources, targets))
        dice = [list(map(self.dice.get(word, {}).get, spellings, itertools.repeat(0.0))) for word in words]
        of_source = _best_matches(dice)
        of_target = _best_matches(zip(*dice, strict=True))
        links = []
        for row, column in enumerate(of_source):
            is_mutual = dice[row][column] >= _LINKED and of_target[column] == row
            if is_mutual and words.count(words[row]) == spellings.count(spellings[column]) == 1:
                links.append((_run(sources, of_source, row), _run(targets, of_target, column)))
        return links

    def widened(self, source: str, target: str, link: Link, count: int) -> Link:
        """Extend a link by up to `count` words before it, as long as those translate each other too."""
        for _ in range(count):
            (source_start, source_end), (target_start, target_end) = link
            word = _WORD_BEFORE.match(source, 0, source_start)
            other = _WORD_BEFORE.match(target, 0, target_start)
            if word and other and self.dice.get(word[1].lower(), {}).get(other[1].lower(), 0) > _NEIGHBOURS:
                link = (word.start(), source_end), (other.start(), target_end)
        return link


def _numbered(lines: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
    """Return the distinct words of all lines, and for each line the indices of its words in that list."""
    numbers = defaultdict[str, int](itertools.count().__next__)
    words = (dict.fromkeys(_WORD.findall(line.lower())[:_MAX_WORDS]) for line in lines)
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

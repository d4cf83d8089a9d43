"""Which words of a training pair translate each other, by how often they occur together."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import regex

from lit_seq.translation.text.scripts import LETTER, UNSPACED, Range, pattern

_WORD = pattern(rf"{LETTER}+(?:-{LETTER}+)*|[[{UNSPACED}]&&\p{{L}}]\p{{M}}*")
_MOST_WORDS = 40  # in a sentence that is counted, since time grows with the square
_LINKED = 0.3  # the Dice coefficient from which two words count as translations
_RELATED = 0.05


class Lexicon:
    """The Dice coefficients of the words of some pairs."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        (sources, source_lines), (targets, target_lines) = (_numbered(side) for side in zip(*pairs, strict=True))
        counts = [np.bincount(np.concatenate(lines)) for lines in (source_lines, target_lines)]
        met = np.concatenate(
            [
                (rows[:, None] * len(targets) + columns).ravel()
                for rows, columns in zip(source_lines, target_lines, strict=True)
            ]
        )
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
        sources, targets = (list(_WORD.finditer(text))[:_MOST_WORDS] for text in (source, target))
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
    words = (dict.fromkeys(_WORD.findall(line.lower())[:_MOST_WORDS]) for line in lines)
    numbered = [np.fromiter(map(numbers.__getitem__, each), np.int64) for each in words]
    return list(numbers), numbered


def _run(words: list[regex.Match[str]], matches: list[int], place: int) -> Range:
    """Return the stretch of the words around `place` that have its best match."""
    first = last = place
    while first and matches[first - 1] == matches[place]:
        first -= 1
    while last + 1 < len(matches) and matches[last + 1] == matches[place]:
        last += 1
    return words[first].start(), words[last].end()

"""Tag projection: placing the spans that were removed from a source among the words of its translation.

A translation of N words has 2N + 2 slots, in reading order: its start, the front and the back of each word, its end.
"""

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lit_seq.translation.text.spans import Kind, Range, Span, is_line_break, tag_name

_INSIDE = 0.4  # the alignment weight above which a target word belongs to a range of source words


class ProjectedSpan(NamedTuple):
    """A span, its slot in the translation, and whether it is a paired tag that `hugs` (touches) the words within."""

    span: Span
    slot: int
    hugs: bool


def best_run(weights: np.ndarray, threshold: float = _INSIDE) -> tuple[int, int]:
    """Return the start and end of the non-empty run of words with the greatest sum of `weights - threshold`."""
    sums = np.concatenate([[0], np.cumsum(weights - threshold)])
    end = int(np.argmax(sums[1:] - np.minimum.accumulate(sums[:-1]))) + 1
    return int(np.argmin(sums[:end])), end


class TagProjector:
    """Projects spans by the alignment `weights` (target words, source words). The `signs` flag punctuation."""

    def __init__(self, weights: np.ndarray, source_signs: Sequence[bool], target_signs: Sequence[bool]) -> None:
        self._weights = weights
        self._source_signs = source_signs
        self._target_signs = target_signs
        self._end = 2 * len(weights) + 1

    def place(self, spans: Sequence[Span], places: Sequence[int], words: Sequence[Range]) -> list[ProjectedSpan]:
        """Return the spans in target order, given their character offsets `places` in the source, and its `words`.

        Tags stay paired and nested. If the projection would change their nesting, the spans keep their source order.
        """
        starts = [start for start, _ in words]
        ends = [end for _, end in words]
        partners = _pair_tags(spans)
        slots = [0] * len(spans)
        hugging = set()
        enclosing = [(-1, 0, self._end)]  # the open tags, each with its first and last slot
        for number, place in enumerate(places):
            opening, low, high = enclosing[-1]
            if partners.get(opening) == number:
                slots[number] = enclosing.pop()[2]
                continue
            first = bisect.bisect_right(ends, place)
            last = bisect.bisect_left(starts, places[partners[number]]) if number in partners else first
            if first < last and low // 2 < high // 2:
                low, high = self._around(first, last, low, high)
                hugging |= {number, partners[number]}
            else:
                low = high = min(max(self._between(first, spans[number].kind), low), high)
            slots[number] = low
            if number in partners:
                enclosing.append((number, low, high))
        order = sorted(range(len(spans)), key=slots.__getitem__)
        if _nesting(order, spans, partners) != _nesting(range(len(spans)), spans, partners):
            order = list(range(len(spans)))
            slots = _in_order(slots, spans, hugging, self._end)
        for number, place in enumerate(places):
            if is_line_break(spans[number]) and words and words[0][0] < place < words[-1][1]:  # keep it between words
                slots[number] = max(min(slots[number], self._end - 3), 2)
        return [ProjectedSpan(spans[number], slots[number], number in hugging) for number in order]

    def _around(self, first: int, last: int, low: int, high: int) -> tuple[int, int]:
        """Return the slots, from `low` to `high`, around the translation of the source words from `first` to `last`."""
        if (first, last) == (0, len(self._source_signs)):
            return low, high
        offset, stop = low // 2, high // 2
        if all(self._source_signs[:first]) and all(self._source_signs[last:]):
            start, end = offset, stop
        else:
            start, end = (offset + at for at in best_run(self._weights[offset:stop, first:last].sum(1)))
        while end - start > 1 and self._target_signs[start] and not self._source_signs[first]:
            start += 1
        while end - start > 1 and self._target_signs[end - 1] and not self._source_signs[last - 1]:
            end -= 1
        return 2 * start + 1, 2 * end

    def _between(self, following: int, kind: Kind) -> int:
        """Return the slot for a span that preceded the source word `following`, by its better-aligned neighbour."""
        if following == 0 or not len(self._weights):
            return 0
        if following == len(self._source_signs):
            return self._end
        before, after = self._weights[:, following - 1], self._weights[:, following]
        if kind is Kind.OPENING or (kind is not Kind.CLOSING and after.max() > before.max()):
            return 2 * best_run(after)[0] + 1
        return 2 * best_run(before)[1]


def _pair_tags(spans: Sequence[Span]) -> dict[int, int]:
    """Map the index of each opening tag or quotation mark to its closing one's. Unclosed or crossing ones get none."""
    partners = {}
    opened = []
    names = Counter[str]()
    for number, span in enumerate(spans):
        if span.kind is Kind.OPENING:
            opened.append(number)
            names[tag_name(span)] += 1
        elif span.kind is Kind.CLOSING and names[name := tag_name(span)]:
            while (left := tag_name(spans[opened[-1]])) != name:
                names[left] -= 1
                opened.pop()
            names[name] -= 1
            partners[opened.pop()] = number
    return partners


def _nesting(order: Sequence[int], spans: Sequence[Span], partners: dict[int, int]) -> dict[int, tuple[int, int]]:
    """Map each tag, when arranged in `order`, to its enclosing tag and the number of unpaired tags before it."""
    closing = set(partners.values())
    nesting = {}
    opened = [-1]
    unpaired = 0
    for number in order:
        if spans[number].kind in (Kind.OPENING, Kind.CLOSING):
            nesting[number] = (opened[-1], unpaired)
            if number in partners:
                opened.append(number)
            elif number not in closing:
                unpaired += 1
            elif len(opened) > 1:
                opened.pop()
    return nesting


def _in_order(slots: Sequence[int], spans: Sequence[Span], hugging: set[int], end: int) -> list[int]:
    """Reassign the slots in ascending order. An opening tag moves to a word's front, and a closing one to its back."""
    dealt = sorted(slots)
    for number in hugging:
        if 0 < (slot := dealt[number]) < end:
            dealt[number] = slot // 2 * 2 + (spans[number].kind is Kind.OPENING)
    return np.maximum.accumulate(dealt).tolist()

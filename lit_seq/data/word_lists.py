"""Word lists, such as dictionaries: telling them from corpora of sentences, and augmenting them by splicing.

Splicing makes a new pair of the start of one pair and the end of another. It follows Ryan and Hulden (2020), who join
aligned pieces of words. Here the two words are cut at a letter that both have, with the same translation, so that every
pair of adjacent letters also occurs in the real data.
"""

import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lit_seq.data.dataset import Dataset, TokenStore, Transform
from lit_seq.readers.corpus import PairCorpus
from lit_seq.tokenization.word_boundaries import WORD

_MAX_HEADWORD_WORDS = 2  # in a headword
_MIN_ENTRIES = 0.8  # the share of a word list's pairs that have a headword
_FIRST_PAIRS = 200
_UNSPACED_WORD = re.compile(r"[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]{6}")  # Thai, Lao, Tibetan, Burmese and Khmer
Pair = tuple[tuple[Any, ...], tuple[Any, ...]]
Link = tuple[Any, tuple[Any, ...]]
"""An alignment link: a source token, and the target tokens that are aligned to it."""

_MAX_PAIRS = 5000  # the most pairs that are aligned
_MAX_TOKENS = 40  # pairs with a longer side are not aligned
_EM_ITERATIONS = 4


def count_words(text: str) -> int:
    """Return the number of words, or an estimate of it in a script that has no spaces."""
    return max(len(WORD.findall(text)), len(_UNSPACED_WORD.findall(text)))


def is_word_list(pairs: Iterable[Sequence[str]]) -> bool:
    """Whether nearly all pairs have a headword, of one or two words, on some side. Blank pairs do not count."""
    entries = total = 0
    for pair in filter(all, pairs):
        entries += min(map(count_words, pair)) <= _MAX_HEADWORD_WORDS
        total += 1
        if total == _FIRST_PAIRS and entries < total / 2:  # so that a large corpus is not read for this
            return False
    return entries >= _MIN_ENTRIES * total > 0


def find_entries(corpora: Sequence[PairCorpus]) -> np.ndarray:
    """Return a mask of the pairs that are in word lists. It is empty unless there are both word lists and sentences."""
    are_lists = [is_word_list((row.source, row.targets[0]) for row in corpus) for corpus in corpora]
    others = itertools.compress(corpora, np.logical_not(are_lists))
    if not any(are_lists) or not any(row.source and row.targets[0] for corpus in others for row in corpus):
        return np.zeros(0, bool)
    return np.repeat(are_lists, [sum(1 for _ in corpus) for corpus in corpora])


def splicing(dataset: Dataset, share: float) -> Transform:
    """Return a transform that replaces `share` of the pairs by spliced ones, among at most 5,000 short pairs."""
    sources, targets = dataset.stores
    indices = dataset.indices[np.maximum(*dataset.lengths(dataset.indices)) <= _MAX_TOKENS]
    indices = np.random.default_rng(0).permutation(indices)[:_MAX_PAIRS].tolist()
    aligned = align([(tuple(sources.line(index)), tuple(targets.line(index))) for index in indices])
    alignments = {index: links for index, links in zip(indices, aligned, strict=True) if links}
    subcorpora = np.zeros(len(sources), int) if dataset.subcorpora is None else dataset.subcorpora
    endings = defaultdict(list)  # for each direction and link, the alignment suffixes that start with that link
    for index, links in alignments.items():
        for position, link in enumerate(links):
            endings[subcorpora[index], link].append(links[position:])

    def transform(dataset: Dataset, random: np.random.Generator) -> Dataset:
        sides = [[store.line(index) for index in range(len(store))] for store in dataset.stores]
        for index, links in alignments.items():
            if random.random() < share:
                position = random.integers(len(links))
                choices = endings[subcorpora[index], links[position]]
                spliced = links[:position] + choices[random.integers(len(choices))]
                sides[0][index] = [source for source, _ in spliced]
                sides[1][index] = [token for _, target in spliced for token in target]
        stores = [TokenStore.of(lines, len(store.counts)) for lines, store in zip(sides, dataset.stores, strict=True)]
        return dataclasses.replace(dataset, stores=stores)

    return transform


def regularity(pairs: Sequence[Pair]) -> float:
    """Return how predictable the targets are from their sources, token by token, from 0 to 1.

    After a monotonic alignment, this is the share of target tokens that are their source token's commonest translation.
    """
    pairs = [pair for pair in pairs if max(map(len, pair)) <= _MAX_TOKENS]
    links = Counter(link for links in align(pairs) for link in links)
    commonest = {source: count * len(target) for (source, target), count in reversed(links.most_common())}
    return sum(commonest.values()) / max(1, sum(len(target) for _, target in pairs))


def align(pairs: Sequence[Pair]) -> list[list[Link]]:
    """Return each pair's likeliest monotonic alignment, learned by expectation-maximisation, or [] if it has none."""
    widest = 1 + round(sum(len(target) for _, target in pairs) / max(1, sum(len(source) for source, _ in pairs)))
    lattices = [list(_edges(pair, widest)) for pair in pairs]
    probability = {link: 0.3 ** abs(len(link[1]) - widest + 1) for edges in lattices for _, _, link in edges}
    for _ in range(_EM_ITERATIONS):
        counts = dict.fromkeys(probability, 1e-6)
        for edges in filter(None, lattices):
            forward = defaultdict(float, {edges[0][0]: 1.0})
            backward = defaultdict(float, {edges[-1][1]: 1.0})
            for start, end, link in edges:
                forward[end] += forward[start] * probability[link]
            for start, end, link in reversed(edges):
                onward = probability[link] * backward[end]
                backward[start] += onward
                counts[link] += forward[start] * onward / (forward[edges[-1][1]] or 1)
        totals = defaultdict[Any, float](float)
        for link, count in counts.items():
            totals[link[0]] += count
        probability = {link: count / totals[link[0]] for link, count in counts.items()}

    alignments = []
    for edges in lattices:
        best: dict[tuple[int, int], tuple[float, list[Link]]] = {(0, 0): (1.0, [])}
        for start, end, link in edges:
            score = best[start][0] * probability[link]
            if end not in best or score > best[end][0]:
                best[end] = score, [*best[start][1], link]
        alignments.append(best[edges[-1][1]][1] if edges else [])
    return alignments


def _edges(pair: Pair, widest: int) -> Iterator[tuple[tuple[int, int], tuple[int, int], Link]]:
    """Yield the alignment lattice's edges in topological order: start and end (source, target) positions, and link."""
    source, target = pair
    for i, token in enumerate(source):
        for j in range(min(i * widest, len(target)) + 1):
            for end in range(j, min(j + widest, len(target)) + 1):
                if len(target) - end <= (len(source) - i - 1) * widest:
                    yield (i, j), (i + 1, end), (token, target[j:end])

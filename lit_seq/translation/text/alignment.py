"""Which words of a source each word of its translation comes from.

A target word comes from the source words without which the model would not have written it (Li et al. 2019). That
takes a pass for each source word, but it needs nothing of a network except its scores. On Multi30k it also agreed
better with a dictionary than attention did, most of all the one head of it that an export shows.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.words import WORD, space_ids, token_ends
from lit_seq.translation.text.casing import Case, capitalize, truecasers
from lit_seq.translation.text.habits import habits_of
from lit_seq.translation.text.scripts import Range, pattern
from lit_seq.translation.text.spans import Span, find_markup, mask

Force = Callable[[list[tuple[list[int], list[int]]]], list[Sequence[float]]]
"""Returns the log-probability of each target token, given pairs of a source's and a target's ids, without ends."""
Link = tuple[int, int]
"""A place in a source, and one in its translation."""

MAX_ALIGNED_TOKENS = 512
_PAIRS_AT_ONCE = 128
_SLACK = 4  # tokens, since the ratio of short lines says little
_LEAST_LOSS = 0.1  # in nats: smaller losses are noise
_BALANCING_ROUNDS = 5
_SECOND_LINK = 0.35  # the weight from which a word is linked to more than its likeliest source
_CHUNK = pattern(r"\S+")
_MASKED = pattern(r"[\x11-\x16]+")


class Passage(NamedTuple):
    """A text as the model reads or writes it, and its words."""

    text: str
    words: Sequence[Range]


def word_weights(
    pairs: Sequence[tuple[Passage, Passage]], vocabulary: Vocabulary, force: Force, most_ratio: float = math.inf
) -> Iterator[np.ndarray]:
    """Yield for each pair which share (target words, source words) each target word owes to each source word.

    Past `MAX_ALIGNED_TOKENS`, or a ratio of lengths of `most_ratio`, words are taken to keep their order.
    """
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        some = pairs[first : first + _PAIRS_AT_ONCE]
        targets = [_spell(vocabulary.target, target) for _, target in some]
        sources = [
            _omissions(source, vocabulary.source, len(ids), most_ratio)
            for (source, _), (ids, _) in zip(some, targets, strict=True)
        ]
        scores = iter(
            force([(each, ids) for omissions, (ids, _) in zip(sources, targets, strict=True) for each in omissions])
        )
        for (source, target), omissions, (_, tokens) in zip(some, sources, targets, strict=True):
            if omissions:
                log_probs = _owners(tokens, target.words) @ np.array(list(itertools.islice(scores, len(omissions)))).T
                rows, columns = ([start < end for start, end in side.words] for side in (target, source))
                losses = (log_probs[:, :1] - log_probs[:, 1:]).clip(0, 100)
                yield _balanced((losses + _LEAST_LOSS) ** 2 * np.outer(rows, columns))
            else:
                yield _diagonal(len(target.words), len(source.words))


def _omissions(source: Passage, tokenizer: Tokenizer, target_length: int, most_ratio: float) -> list[list[int]]:
    """Return the ids of a source, and of it without each of its words; or nothing, if the pair cannot be aligned."""
    (whole,) = tokenizer.encode([" ".join(source.text.split())])
    if not (
        0 < len(whole) <= MAX_ALIGNED_TOKENS
        and 0 < target_length <= min(MAX_ALIGNED_TOKENS, most_ratio * (len(whole) + _SLACK))
    ):
        return []
    texts = [" ".join((source.text[:start] + source.text[end:]).split()) for start, end in source.words]
    return [whole, *(ids or whole for ids in tokenizer.encode(texts))]


def _balanced(weights: np.ndarray) -> np.ndarray:
    """Scale columns and rows in turn (Sinkhorn), so that a noun does not claim its article and its verb as well."""
    for axis in (0, 1) * _BALANCING_ROUNDS:
        weights = weights / weights.sum(axis, keepdims=True).clip(min=1e-30)
    return weights


def _diagonal(targets: int, sources: int) -> np.ndarray:
    weights = np.zeros((targets, sources), np.float32)
    if sources:
        weights[np.arange(targets), ((np.arange(targets) + 0.5) * sources / targets).astype(int)] = 1
    return weights


def _spell(tokenizer: Tokenizer, passage: Passage) -> tuple[list[int], list[Range]]:
    """Return the ids of a passage, and the characters for which each stands."""
    ids: list[int] = []
    ranges: list[Range] = []
    for chunk in _CHUNK.finditer(passage.text):
        for index, start, end in _spell_chunk(tokenizer, chunk[0], bool(ids)):
            ids.append(index)
            ranges.append((chunk.start() + start, chunk.start() + end))
    return ids, ranges


@functools.lru_cache(2**14)
def _spell_chunk(tokenizer: Tokenizer, chunk: str, after_space: bool) -> list[tuple[int, int, int]]:
    """A token that spells nothing by itself, such as a space or a first byte, stands for the next character."""
    ids = tokenizer.encode([chunk])[0]
    spelling = tokenizer.decode(ids)  # which may be normalised, or unknown
    ends = [round(end * len(chunk) / max(len(spelling), 1)) for end in token_ends(tokenizer, ids, spelling)]
    spaces = [(index, 0, 1) for index in space_ids(tokenizer)] if after_space else []
    starts = [min(start, len(chunk) - 1) for start in (0, *ends)]
    return spaces + [(index, start, max(end, start + 1)) for index, start, end in zip(ids, starts, ends, strict=False)]


def _owners(tokens: Sequence[Range], words: Sequence[Range]) -> np.ndarray:
    """Return which tokens (words, tokens) overlap each word."""
    of_tokens, of_words = np.reshape(tokens, (1, -1, 2)), np.reshape(words, (-1, 1, 2))
    return (np.minimum(of_tokens[..., 1], of_words[..., 1]) > np.maximum(of_tokens[..., 0], of_words[..., 0])) * 1.0


def link_sentences(pairs: Sequence[tuple[str, str]], vocabulary: Vocabulary, force: Force) -> list[list[Link]]:
    """Return for each pair of sentences, as they are written, the starts of the words that belong together."""
    markup = [(find_markup(source), find_markup(target)) for source, target in pairs]
    passages = [
        (_plain(source, spans[0], vocabulary, 0), _plain(target, spans[1], vocabulary, 1))
        for (source, target), spans in zip(pairs, markup, strict=True)
    ]
    links = []
    for pair, spans, weights in zip(pairs, markup, word_weights(passages, vocabulary, force), strict=True):
        sources, targets = ([word.start() for word in WORD.finditer(text)] for text in pair)
        linked = (weights > 0) & (weights >= weights.max(1, keepdims=True, initial=0).clip(max=_SECOND_LINK))
        links.append([*((sources[i], targets[j]) for j, i in np.argwhere(linked)), *_link_markup(pair, *spans)])
    return links


def _plain(text: str, markup: list[Span], vocabulary: Vocabulary, side: int) -> Passage:
    """Return a sentence without its markup and in the usual case, with a range for each word that it had."""
    habits, masked = habits_of(vocabulary), mask(text, markup)
    recases = habits.follows_case and Case.of(masked) is not Case.USUAL
    plain, words, at = "", [], 0
    for word in WORD.finditer(text):
        bare = _MASKED.sub("", masked[word.start() : word.end()])
        if recases:
            bare = truecasers(vocabulary)[side](bare)
            bare = capitalize(bare) if habits.capitalizes and not plain.strip() else bare
        plain += text[at : word.start()] + bare
        words.append((len(plain) - len(bare), len(plain)))
        at = word.end()
    return Passage(plain, words)


def _link_markup(pair: tuple[str, str], sources: list[Span], targets: list[Span]) -> Iterator[Link]:
    """Link the words of equal spans, but not a tag that clings to a word."""
    starts = defaultdict[str, deque[int]](deque)
    for span in sources:
        starts[span.text].append(span.start)
    masked = mask(pair[1], targets)
    bare = {
        at for word in WORD.finditer(pair[1]) if _MASKED.fullmatch(masked, *word.span()) for at in range(*word.span())
    }
    for span in targets:
        if starts[span.text]:
            start = starts[span.text].popleft()
            places = [word.start() for word in WORD.finditer(span.text)]
            yield from (
                (start + at, span.start + at) for at in places if span.start + at in bare or span.text[0] != "<"
            )


def count_words(source: str, target: str, links: Sequence[Link]) -> list[Link]:
    """Turn links between characters into links between the words that hold them, counted from 0."""
    sources, targets = ([word.start() for word in WORD.finditer(text)] for text in (source, target))
    return sorted({(bisect.bisect_right(sources, i) - 1, bisect.bisect_right(targets, j) - 1) for i, j in links})

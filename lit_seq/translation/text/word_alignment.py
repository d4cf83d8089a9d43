"""Word alignment: which words of a source each word of its translation comes from.

This is the prediction difference method (Li et al. 2019): a target word aligns to the source words whose omission
lowers its probability. That takes a forward pass for each source word, but needs only a network's scores. On Multi30k
it agreed better with a dictionary than attention did, especially the one attention head that an export exposes.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lit_seq.decoding.options import Engine
from lit_seq.errors import require
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.word_boundaries import WORD, space_ids, token_ends
from lit_seq.translation.text.casing import Case, capitalize, truecasers
from lit_seq.translation.text.corpus_stats import stats_of
from lit_seq.translation.text.sentences import split_sentences
from lit_seq.translation.text.spans import Range, Span, find_markup, mask, pattern

Link = tuple[int, int]
"""An alignment link: a position in a source, and one in its translation."""
Parallel = tuple[str, str, Sequence[tuple[Range, Range]]]
"""A source line, its translation, and the character ranges of their corresponding sentences."""

MAX_ALIGNED_TOKENS = 512
_PAIRS_AT_ONCE = 128
_SLACK = 4  # tokens, since the ratio of short lines says little
_MIN_LOSS = 0.1  # in nats: smaller losses are noise
_BALANCING_ROUNDS = 5
_SECOND_LINK = 0.35  # the weight from which a word is linked to more than its likeliest source
_CHUNK = pattern(r"\S+")
_MASKED = pattern(r"[\x11-\x16]+")


class Passage(NamedTuple):
    """A text as the model reads or writes it, and the character ranges of its words."""

    text: str
    words: Sequence[Range]


def word_weights(
    pairs: Sequence[tuple[Passage, Passage]], vocabulary: Vocabulary, engine: Engine, max_ratio: float = math.inf
) -> Iterator[np.ndarray]:
    """Yield each pair's soft alignment matrix (target words, source words), whose rows are normalised.

    Words are aligned by their relative position alone if a side has over `MAX_ALIGNED_TOKENS` tokens, or if the
    target is over `max_ratio` times as long as the source.
    """
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        block = []
        to_score = []
        for source, target in pairs[first : first + _PAIRS_AT_ONCE]:
            ids, tokens = _tokenize(vocabulary.target, target)
            omissions = _omissions(source, vocabulary.source, len(ids), max_ratio)
            block.append((source, target, tokens, len(omissions)))
            to_score += [(vocabulary.with_template(omission), ids) for omission in omissions]
        scores = (log_probs.mean(0, float)[:-1] for log_probs in engine.score(to_score))
        for source, target, tokens, count in block:
            if count:
                log_probs = _overlaps(tokens, target.words) @ np.array(list(itertools.islice(scores, count))).T
                rows, columns = ([start < end for start, end in side.words] for side in (target, source))
                losses = (log_probs[:, :1] - log_probs[:, 1:]).clip(0, 100)
                yield _balanced((losses + _MIN_LOSS) ** 2 * np.outer(rows, columns))
            else:
                yield _diagonal(len(target.words), len(source.words))


def _omissions(source: Passage, tokenizer: Tokenizer, target_length: int, max_ratio: float) -> list[list[int]]:
    """Return the ids of a source, then of the source with each word omitted; or [] if the pair cannot be aligned."""
    (whole,) = tokenizer.encode([" ".join(source.text.split())])
    max_target_length = min(MAX_ALIGNED_TOKENS, max_ratio * (len(whole) + _SLACK))
    if not (0 < len(whole) <= MAX_ALIGNED_TOKENS and 0 < target_length <= max_target_length):
        return []
    texts = [" ".join((source.text[:start] + source.text[end:]).split()) for start, end in source.words]
    return [whole, *(ids or whole for ids in tokenizer.encode(texts))]


def _balanced(weights: np.ndarray) -> np.ndarray:
    """Normalise columns and rows in turn (Sinkhorn), so that a noun does not also claim its article and its verb."""
    for axis in (0, 1) * _BALANCING_ROUNDS:
        weights = weights / weights.sum(axis, keepdims=True).clip(min=1e-30)
    return weights


def _diagonal(targets: int, sources: int) -> np.ndarray:
    weights = np.zeros((targets, sources), np.float32)
    if sources:
        weights[np.arange(targets), ((np.arange(targets) + 0.5) * sources / targets).astype(int)] = 1
    return weights


def _tokenize(tokenizer: Tokenizer, passage: Passage) -> tuple[list[int], list[Range]]:
    """Return the token ids of a passage, and the character range of each token."""
    ids: list[int] = []
    ranges: list[Range] = []
    for chunk in _CHUNK.finditer(passage.text):
        for index, start, end in _tokenize_chunk(tokenizer, chunk[0], bool(ids)):
            ids.append(index)
            ranges.append((chunk.start() + start, chunk.start() + end))
    return ids, ranges


@functools.lru_cache(2**14)
def _tokenize_chunk(tokenizer: Tokenizer, chunk: str, after_space: bool) -> list[tuple[int, int, int]]:
    """Return each token's id, start and end. A space token or a leading byte gets the range of the next character."""
    ids = tokenizer.encode([chunk])[0]
    spelling = tokenizer.decode(ids)  # it may differ from `chunk` by normalisation or unknown tokens
    ends = [round(end * len(chunk) / max(len(spelling), 1)) for end in token_ends(tokenizer, ids, spelling)]
    spaces = [(index, 0, 1) for index in space_ids(tokenizer)] if after_space else []
    starts = [min(start, len(chunk) - 1) for start in (0, *ends)]
    return spaces + [(index, start, max(end, start + 1)) for index, start, end in zip(ids, starts, ends, strict=False)]


def _overlaps(tokens: Sequence[Range], words: Sequence[Range]) -> np.ndarray:
    """Return which tokens (words, tokens) overlap each word."""
    of_tokens, of_words = np.reshape(tokens, (1, -1, 2)), np.reshape(words, (-1, 1, 2))
    return (np.minimum(of_tokens[..., 1], of_words[..., 1]) > np.maximum(of_tokens[..., 0], of_words[..., 0])) * 1.0


def pair_sentences(source: str, target: str, vocabulary: Vocabulary, splits: bool) -> Parallel:
    """If `splits` is true and both sides have equally many sentences, pair those in order. Else pair the lines."""
    stats = stats_of(vocabulary)
    texts = [(source, stats.language), (target, stats.target_language)]
    sides = [split_sentences(text, find_markup(text), language) for text, language in texts]
    if len(sides[0]) != len(sides[1]) or not splits:
        sides = [[(0, len(source))], [(0, len(target))]]
    for text, ranges, tokenizer in ((source, sides[0], vocabulary.source), (target, sides[1], vocabulary.target)):
        longest = max(map(len, tokenizer.encode([text[start:end] for start, end in ranges])), default=0)
        require(
            longest <= MAX_ALIGNED_TOKENS,
            f"The line that starts {text[:40]!r} has {longest:,} tokens to align at once, and the limit is "
            f"{MAX_ALIGNED_TOKENS:,}. Split the pair into sentences.",
        )
    return source, target, list(zip(*sides, strict=True))


def align_words(lines: Sequence[Parallel], vocabulary: Vocabulary, engine: Engine) -> list[list[Link]]:
    """Return for each line the links between its source and target words, which are counted from 0."""
    sentences = [(source[slice(*i)], target[slice(*j)]) for source, target, ranges in lines for i, j in ranges]
    by_sentence = iter(_link_sentences(sentences, vocabulary, engine))
    aligned = []
    for source, target, ranges in lines:
        links = [(i[0] + x, j[0] + y) for i, j in ranges for x, y in next(by_sentence)]  # between characters
        sources, targets = _word_starts(source), _word_starts(target)
        aligned.append(sorted({(bisect.bisect(sources, x) - 1, bisect.bisect(targets, y) - 1) for x, y in links}))
    return aligned


def _word_starts(text: str) -> list[int]:
    return [word.start() for word in WORD.finditer(text)]


def _link_sentences(pairs: Sequence[tuple[str, str]], vocabulary: Vocabulary, engine: Engine) -> list[list[Link]]:
    """Return each raw sentence pair's alignment links, as the character offsets at which the linked words start."""
    markup = [(find_markup(source), find_markup(target)) for source, target in pairs]
    passages = [
        (_plain(source, spans[0], vocabulary, 0), _plain(target, spans[1], vocabulary, 1))
        for (source, target), spans in zip(pairs, markup, strict=True)
    ]
    links = []
    for pair, spans, weights in zip(pairs, markup, word_weights(passages, vocabulary, engine), strict=True):
        sources, targets = map(_word_starts, pair)
        linked = (weights > 0) & (weights >= weights.max(1, keepdims=True, initial=0).clip(max=_SECOND_LINK))
        links.append([*((sources[i], targets[j]) for j, i in np.argwhere(linked)), *_link_markup(pair, *spans)])
    return links


def _plain(text: str, markup: list[Span], vocabulary: Vocabulary, side: int) -> Passage:
    """Return a sentence truecased and without markup, with a range for each original word. `side` 0 is the source."""
    stats = stats_of(vocabulary)
    masked = mask(text, markup)
    recases = stats.follows_case and Case.of(masked) is not Case.USUAL
    plain = ""
    words = []
    at = 0
    for word in WORD.finditer(text):
        bare = _MASKED.sub("", masked[word.start() : word.end()])
        if recases:
            bare = truecasers(vocabulary)[side](bare)
            bare = capitalize(bare) if stats.capitalizes and not plain.strip() else bare
        plain += text[at : word.start()] + bare
        words.append((len(plain) - len(bare), len(plain)))
        at = word.end()
    return Passage(plain, words)


def _link_markup(pair: tuple[str, str], sources: list[Span], targets: list[Span]) -> Iterator[Link]:
    """Link the words of markup spans that are identical on both sides, except tags that are attached to a word."""
    starts = defaultdict[str, deque[int]](deque)
    for span in sources:
        starts[span.text].append(span.start)
    masked = mask(pair[1], targets)
    bare = [range(*word.span()) for word in WORD.finditer(pair[1]) if _MASKED.fullmatch(masked, *word.span())]
    is_bare = set(itertools.chain(*bare))
    for span in targets:
        if starts[span.text]:
            start = starts[span.text].popleft()
            for at in _word_starts(span.text):
                if span.start + at in is_bare or span.text[0] != "<":
                    yield start + at, span.start + at

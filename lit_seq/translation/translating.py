"""From lines of text to batches for a decoder, and from its hypotheses back to lines."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, NotRequired, TypedDict

from torch import Tensor

from lit_seq.batch import EOS
from lit_seq.data.plan import length_batches
from lit_seq.decoding.beam import Hypothesis, LengthPenalty
from lit_seq.decoding.options import Search
from lit_seq.errors import require
from lit_seq.messages import warn
from lit_seq.scoring.confidence import Word, summarize
from lit_seq.scoring.shading import Shaded, ShadedLines
from lit_seq.tokenization.segments import as_lines, is_blank, one_line
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.translation.sentences import split_to_fit

BATCH_TOKENS = 16384
"""The most source tokens, times beams, decoded at once."""


class Request(NamedTuple):
    """A source that ends in `EOS`, the fewest and the most tokens of its translation, and how that starts."""

    source: list[int]
    fewest: int
    most: int
    prefix: list[int]


class Translation(TypedDict):
    """One translation of a line.

    Attributes:
        text: The translation, on one line.
        score: What translations are ranked by: by default, `log_prob / tokens`.
        log_prob: Its log-probability in nats, the end of the line included.
        tokens: Its length, the end of the line included.
        confidence: If asked for, how sure the model is, from 0 to 1; with `variance`, and the same for its `words`.
        nbest: If asked for, the best few translations, best first.
    """

    text: str
    score: float
    log_prob: float
    tokens: int
    confidence: NotRequired[float]
    variance: NotRequired[float]
    words: NotRequired[list[Word]]
    nbest: NotRequired[list["Translation"]]


def translate_lines(
    lines: Iterable[str],
    vocabulary: Vocabulary,
    options: Search,
    find: Callable[[list[Request]], list[list[Hypothesis]]],
    measure: Callable[[list[int], list[int]], Tensor] | None = None,
) -> list[Translation]:
    """Return one translation for each line, in order. A blank line stays blank, and a long one goes in parts.

    Args:
        lines: The sources.
        vocabulary: The model's.
        options: How to search.
        find: Returns the hypotheses of each of a batch of requests, best first.
        measure: Returns a target's log-probabilities (M, T) in passes with dropout, given it and its source.
    """
    parts = _requests(as_lines(lines), vocabulary, options)
    requests = [request for line in parts for request in line]
    found: list[list[Hypothesis]] = [[]] * len(requests)
    for rows in length_batches(
        [max(len(each.source), each.fewest) for each in requests], BATCH_TOKENS // options.width, options.batch_size
    ):
        for row, hypotheses in zip(rows, find([requests[row] for row in rows]), strict=True):
            found[row] = hypotheses

    def join(of_parts: list[tuple[Request, list[Hypothesis]]], rank: int) -> Translation:
        chosen = [(request.source, best[min(rank, len(best) - 1)]) for request, best in of_parts if best]
        text = one_line(" ".join(vocabulary.target.decode(each.ids) for _, each in chosen))
        log_prob, tokens = sum((each.log_prob for _, each in chosen), 0.0), sum(len(each.ids) + 1 for _, each in chosen)
        score = log_prob / LengthPenalty(options.length_penalty, options.length_offset)(max(tokens, 1))
        translation = Translation(text=text, score=score, log_prob=log_prob, tokens=tokens)
        if options.confidence and measure:
            samples = [(each.ids, measure(each.ids, source)) for source, each in chosen]
            translation.update(summarize(vocabulary.target, samples))
        return translation

    translations, remaining = [], iter(found)
    for line in parts:
        of_parts = [(request, next(remaining)) for request in line]
        translations.append(best := join(of_parts, 0))
        if options.nbest:
            others = [join(of_parts, rank) for rank in range(1, options.nbest)]
            best["nbest"] = [best.copy(), *(others if options.mbr else sorted(others, key=lambda each: -each["score"]))]
    return translations


def texts_of(translations: list[Translation]) -> list[str]:
    """Return just the texts. If there is confidence, they carry it, and a notebook shades their doubtful words."""
    if translations and "confidence" in translations[0]:
        return ShadedLines(map(Shaded.of, translations))
    return [translation["text"] for translation in translations]


def _requests(lines: list[str], vocabulary: Vocabulary, options: Search) -> list[list[Request]]:
    prefixes = as_lines([options.prefix] * len(lines) if isinstance(options.prefix, str) else options.prefix, "prefix")
    require(len(prefixes) == len(lines), f"There are {len(lines):,} lines but {len(prefixes):,} prefixes.")
    starts = vocabulary.target.encode([one_line(prefix).strip() for prefix in prefixes])

    def request(ids: list[int], prefix: list[int]) -> Request:
        fewest, most = options.lengths(len(ids), vocabulary.length_ratio)
        most = max(most, len(prefix)) if options.max_length or options.max_ratio else most + len(prefix)
        return Request([*ids, EOS], fewest, most, prefix)

    return [
        [request(ids, [] if number else start) for number, ids in enumerate(parts)]
        for parts, start in zip(_encode_in_parts(lines, vocabulary), starts, strict=True)
    ]


def _encode_in_parts(lines: list[str], vocabulary: Vocabulary) -> list[list[list[int]]]:
    """Return each line as no, one or several sources that are at most as long as those trained on."""
    tokenizer, longest = vocabulary.source, vocabulary.longest
    lines = [one_line(line).strip() for line in lines]  # as training corpora are read
    parts = [[] if is_blank(line) else [ids] for line, ids in zip(lines, tokenizer.encode(lines), strict=True)]
    too_long = [number for number, line in enumerate(parts) if line and len(line[0]) > longest]
    for number in too_long:
        pieces = split_to_fit(lines[number], lambda text: len(tokenizer.encode([text])[0]) <= longest)
        parts[number] = tokenizer.encode(pieces)
    if too_long:
        warn(f"Lines longer than any the model was trained on ({longest} tokens) are split, and translated in parts.")
    return parts

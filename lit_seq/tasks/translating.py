"""From lines of text to batches for a decoder, and from its hypotheses back to lines."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NotRequired, TypedDict

import numpy as np

from lit_seq.batch import EOS
from lit_seq.data.plan import BatchPlan
from lit_seq.decoding.beam import Hypothesis
from lit_seq.errors import require, require_not_negative, require_positive
from lit_seq.messages import warn
from lit_seq.text.segments import as_lines, is_blank, one_line, split_to_fit
from lit_seq.text.vocabulary import Vocabulary

BATCH_TOKENS = 8192
"""The most source tokens, times beams, decoded at once."""
_SPARE_LENGTH = 10

Search = Callable[[list[list[int]], list[int]], list[list[Hypothesis]]]
"""Given sources that end in `EOS` and the most tokens for each, returns their hypotheses, best first."""


class Translation(TypedDict):
    """One translation of a line.

    Attributes:
        text: The translation, on one line.
        score: What translations are ranked by: `log_prob / tokens ** length_penalty`.
        log_prob: Its log-probability in nats, the end of the line included.
        tokens: Its length, the end of the line included.
        nbest: If asked for, the best few translations, best first.
    """

    text: str
    score: float
    log_prob: float
    tokens: int
    nbest: NotRequired[list["Translation"]]


def check_search(beam: int, nbest: int | None, batch_size: int | None, length_penalty: float) -> None:
    """Refuse options that no search can follow."""
    require_positive(beam=beam, nbest=nbest, batch_size=batch_size)
    require_not_negative(length_penalty=length_penalty)
    require((nbest or 1) <= beam, f"nbest is {nbest}, but a beam of {beam} finds only {beam}. Raise the beam.")


def translate_lines(
    lines: Iterable[str],
    vocabulary: Vocabulary,
    search: Search,
    beam: int,
    nbest: int | None,
    batch_size: int | None,
    length_penalty: float,
) -> list[Translation]:
    """Return one translation for each line, in order. A blank line stays blank, and a long one goes in parts."""
    check_search(beam, nbest, batch_size, length_penalty)
    parts = _encode_in_parts(as_lines(lines), vocabulary)
    sources = [[*ids, EOS] for line in parts for ids in line]
    found: list[list[Hypothesis]] = [[]] * len(sources)
    for rows in length_batches([len(ids) for ids in sources], BATCH_TOKENS // beam, batch_size):
        limits = [math.ceil(2 * vocabulary.stretch * len(sources[row])) + _SPARE_LENGTH for row in rows]
        for row, hypotheses in zip(rows, search([sources[row] for row in rows], limits), strict=True):
            found[row] = hypotheses

    def join(of_parts: list[list[Hypothesis]], rank: int) -> Translation:
        chosen = [hypotheses[min(rank, len(hypotheses) - 1)] for hypotheses in of_parts if hypotheses]
        text = one_line(" ".join(vocabulary.target.decode(hypothesis.ids) for hypothesis in chosen))
        log_prob = sum((hypothesis.log_prob for hypothesis in chosen), 0.0)
        tokens = sum(len(hypothesis.ids) + 1 for hypothesis in chosen)
        return Translation(
            text=text, score=log_prob / max(tokens, 1) ** length_penalty, log_prob=log_prob, tokens=tokens
        )

    translations, remaining = [], iter(found)
    for line in parts:
        of_parts = [next(remaining) for _ in line]
        translations.append(best := join(of_parts, 0))
        if nbest:
            others = sorted((join(of_parts, rank) for rank in range(1, nbest)), key=lambda other: -other["score"])
            best["nbest"] = [best.copy(), *others]
    return translations


def length_batches(lengths: list[int], budget: int, most_rows: int | None = None) -> Iterator[list[int]]:
    """Yield the indices of lines of similar length, as many at a time as fit the budget."""
    if lengths:
        yield from (rows.tolist() for rows in BatchPlan(np.array(lengths), budget, most_rows=most_rows).batches())


def _encode_in_parts(lines: list[str], vocabulary: Vocabulary) -> list[list[list[int]]]:
    """Return each line as no, one or several sources that are no longer than those trained on."""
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

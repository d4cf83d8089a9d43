"""Bitext mining with the ratio margin of Artetxe and Schwenk (2019)."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import torch
from torch import Tensor

from lit_seq.embedding.embedder import SentenceEmbedder
from lit_seq.kernels.dispatch import fast_matmul
from lit_seq.part import NonNegative, Range, checked
from lit_seq.tokenization.tokenizers import checked_lines, is_blank

_BLOCK = 2048


class MinedPair(NamedTuple):
    """Two lines that seem to translate each other, with their numbers counted from 1."""

    score: float
    source_line: int
    target_line: int
    source: str
    target: str


@checked
def mine(
    model: SentenceEmbedder,
    sources: Iterable[str],
    targets: Iterable[str],
    *,
    threshold: NonNegative[float] = 1.3,
    neighbours: Annotated[int, Range(ge=1, le=256)] = 4,
) -> list[MinedPair]:
    """Mine translation pairs that score at least `threshold`, best first. No line is in two pairs.

    A pair's score is its cosine over the mean cosine of its two lines with their nearest neighbours on the other
    side. Blank lines are skipped, and so are duplicates, which would fill a line's nearest neighbours.

    Args:
        model: An embedder that knows both languages.
        sources: The lines in the model's source language.
        targets: The lines in the model's target language.
        threshold: The minimum ratio-margin score. Raise it for higher precision and lower recall.
        neighbours: The number of nearest neighbours whose mean cosine normalises a pair's score.
    """
    source_numbers, source_texts = _distinct(checked_lines(sources, "sources"))
    target_numbers, target_texts = _distinct(checked_lines(targets, "targets"))
    if not source_texts or not target_texts:
        return []
    source_vectors = torch.from_numpy(model.embed(source_texts, "source")).to(model.device)
    target_vectors = torch.from_numpy(model.embed(target_texts, "target")).to(model.device)
    with fast_matmul(torch.device("cpu")):
        forward = _nearest(source_vectors, target_vectors, neighbours)
        backward = _nearest(target_vectors, source_vectors, neighbours)
    candidates = [(score, i, j) for i, (score, j) in enumerate(_best_margins(*forward, backward[0]))]
    candidates += [(score, i, j) for j, (score, i) in enumerate(_best_margins(*backward, forward[0]))]

    pairs = []
    taken_sources = set()
    taken_targets = set()
    for score, i, j in sorted(candidates, key=lambda candidate: -candidate[0]):
        if score >= threshold and i not in taken_sources and j not in taken_targets:
            taken_sources.add(i)
            taken_targets.add(j)
            pairs.append(MinedPair(score, source_numbers[i], target_numbers[j], source_texts[i], target_texts[j]))
    return pairs


def _distinct(lines: Iterable[str]) -> tuple[list[int], list[str]]:
    """Return the numbers and the texts of the lines that are neither blank nor repeats."""
    first: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(lines, 1):
        if line.strip() and not is_blank(line):  # `strip` is the quick way past millions of empty lines
            first.setdefault(line.strip(), (number, line))
    return [number for number, _ in first.values()], [line for _, line in first.values()]


def _nearest(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the cosines (N, count) and the rows (N, count) of each query's nearest keys, a block at a time."""
    neighbours = []
    for block in queries.split(_BLOCK):
        cosines = block.new_empty(len(block), 0)
        rows = cosines.long()
        for start in range(0, len(keys), _BLOCK):
            new, columns = (block @ keys[start : start + _BLOCK].T).topk(min(count, _BLOCK, len(keys) - start))
            cosines = torch.cat([cosines, new], 1)
            cosines, kept = cosines.topk(min(count, cosines.shape[1]))
            rows = torch.cat([rows, columns + start], 1).gather(1, kept)
        neighbours.append((cosines, rows))
    return torch.cat([cosines for cosines, _ in neighbours]), torch.cat([rows for _, rows in neighbours])


def _best_margins(cosines: Tensor, rows: Tensor, reverse_cosines: Tensor) -> Iterable[tuple[float, int]]:
    """Return each query's best ratio margin, and the row of the neighbour that has it."""
    baseline = (cosines.mean(1, keepdim=True) + reverse_cosines.mean(1)[rows]) / 2
    margins, columns = (cosines / baseline.clamp(min=1e-3)).max(1, keepdim=True)
    return zip(margins[:, 0].tolist(), rows.gather(1, columns)[:, 0].tolist(), strict=True)

"""Finds the lines of two texts that translate each other, by the ratio margin of Artetxe and Schwenk (2019)."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from lit_seq.embedding.embedder import SentenceEmbedder
from lit_seq.errors import require_at_most, require_kind, require_not_negative, require_positive
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.tokenization.segments import checked_lines, is_blank

MAX_NEIGHBOURS = 256  # each line keeps a cosine and a row for each
_BLOCK = 2048


class MinedPair(NamedTuple):
    """Two lines that seem to translate each other, with their numbers counted from 1."""

    score: float
    source_line: int
    target_line: int
    source: str
    target: str


def mine(
    model: SentenceEmbedder,
    sources: Iterable[str],
    targets: Iterable[str],
    *,
    threshold: float = 1.3,
    neighbours: int = 4,
) -> list[MinedPair]:
    """Return the pairs that score at least `threshold`, best first. No line is in two of them.

    A pair's score is its cosine over the mean cosine of its two lines with their nearest neighbours on the other
    side. Blank lines are passed over, and so are a line's repeats, which would crowd its neighbourhood.

    Args:
        model: An embedder that knows both languages.
        sources: The lines in the language of its sources.
        targets: Those in the language of its targets.
        threshold: Raise it for fewer and surer pairs.
        neighbours: How many neighbours a pair is measured against.
    """
    require_kind("model", model, SentenceEmbedder)
    require_positive(neighbours=neighbours)
    require_at_most(MAX_NEIGHBOURS, neighbours=neighbours)
    require_not_negative(threshold=threshold)
    source_lines, target_lines = (
        _distinct(checked_lines(sources, "sources")),
        _distinct(checked_lines(targets, "targets")),
    )
    if not source_lines or not target_lines:
        return []
    source_vectors = torch.from_numpy(model.embed([text for text, _ in source_lines], "source"))
    target_vectors = torch.from_numpy(model.embed([text for text, _ in target_lines], "target"))
    with fast_matmul():
        candidates = _candidates(source_vectors.to(model.device), target_vectors.to(model.device), neighbours)

    pairs, taken_sources, taken_targets = [], set(), set()
    for score, source, target in sorted(candidates, key=lambda candidate: -candidate[0]):
        if score >= threshold and source not in taken_sources and target not in taken_targets:
            taken_sources.add(source)
            taken_targets.add(target)
            (source_text, source_line), (target_text, target_line) = source_lines[source], target_lines[target]
            pairs.append(MinedPair(score, source_line, target_line, source_text, target_text))
    return pairs


def _distinct(lines: Iterable[str]) -> list[tuple[str, int]]:
    """Return each text with the number of the first line that holds it."""
    first: dict[str, tuple[str, int]] = {}
    for number, line in enumerate(lines, 1):
        if line.strip() and not is_blank(line):  # `strip` is the quick way past millions of empty lines
            first.setdefault(line.strip(), (line, number))
    return list(first.values())


def _candidates(sources: Tensor, targets: Tensor, neighbours: int) -> list[tuple[float, int, int]]:
    """Return the score, the source and the target of the best pair for each source, and for each target."""
    forward, backward = _nearest(sources, targets, neighbours), _nearest(targets, sources, neighbours)

    def best(own: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> tuple[list[float], list[int]]:
        cosines, rows = own
        usual = (cosines.mean(1, keepdim=True) + other[0].mean(1)[rows]) / 2
        scores, places = (cosines / usual.clamp(min=1e-3)).max(1, keepdim=True)
        return scores[:, 0].tolist(), rows.gather(1, places)[:, 0].tolist()

    return [
        *((score, row, found) for row, (score, found) in enumerate(zip(*best(forward, backward), strict=True))),
        *((score, found, row) for row, (score, found) in enumerate(zip(*best(backward, forward), strict=True))),
    ]


def _nearest(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the cosines (N, count) and the rows (N, count) of each query's nearest keys, a block at a time."""
    found = []
    for block in queries.split(_BLOCK):
        cosines, rows = block.new_empty(len(block), 0), block.new_empty(len(block), 0, dtype=torch.long)
        for start in range(0, len(keys), _BLOCK):
            new, places = (block @ keys[start : start + _BLOCK].T).topk(min(count, _BLOCK, len(keys) - start))
            cosines, rows = torch.cat([cosines, new], 1), torch.cat([rows, places + start], 1)
            cosines, kept = cosines.topk(min(count, cosines.shape[1]))
            rows = rows.gather(1, kept)
        found.append((cosines, rows))
    return torch.cat([cosines for cosines, _ in found]), torch.cat([rows for _, rows in found])

"""Beam search, for every model."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from lit_seq.batch import EOS
from lit_seq.decoding.constraints import Constraint, constrain
from lit_seq.decoding.stepper import Stepper

_BLOCK = 64
N = TypeVar("N", float, Tensor)


class Hypothesis(NamedTuple):
    """A finished line.

    Attributes:
        ids: Its tokens, without the end of line.
        log_prob: Their log-probability, the end of line included.
        score: What hypotheses are ranked by: `log_prob` over the `LengthPenalty` of its length with the end of line.
    """

    ids: list[int]
    log_prob: float
    score: float


class LengthPenalty(NamedTuple):
    """What a log-probability is divided by: `((offset + length) / (offset + 1)) ** power`."""

    power: float = 1.0
    offset: float = 0.0

    def __call__(self, length: N) -> N:
        return ((self.offset + length) / (self.offset + 1)) ** self.power


def beam_search(
    stepper: Stepper,
    max_lengths: Tensor,
    beam: int,
    nbest: int = 1,
    length_penalty: LengthPenalty = LengthPenalty(),  # noqa: B008
    constraints: Sequence[Constraint] = (),
) -> list[list[Hypothesis]]:
    """Return each sentence's `nbest` best hypotheses, best first. No sentence affects another.

    A hypothesis that ends keeps its place in the beam. A sentence is done when all its places are taken, or when no
    open hypothesis could still enter its `nbest`.

    Args:
        stepper: The model, before its first step.
        max_lengths: (B,) The most tokens for each sentence, not counting the end of line.
        beam: The places in the beam.
        nbest: How many hypotheses to return, at most `beam`.
        length_penalty: It must not fall as the length grows.
        constraints: Rules on what may be written.
    """
    count, device = len(max_lengths), max_lengths.device
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    sentences = torch.arange(count, device=device)
    places = torch.full((count, 1), beam, device=device)
    history = torch.full((count, 1, 1), EOS, device=device)  # (B, K, T), after the token that starts a line
    totals = torch.zeros(count, 1, device=device)  # (B, K) log-probabilities, minus infinity where closed
    best = torch.full((count, nbest), -torch.inf, device=device)  # the top scores among the finished

    while True:
        length, width = history.shape[2], history.shape[1]
        log_probs = stepper.step(history[:, :, -1].flatten()).unflatten(0, (-1, width))  # (B, K, V)
        constrain(log_probs, history[:, :, 1:], sentences, max_lengths, constraints)
        totals, parents, tokens = _best_extensions(log_probs, totals, beam)
        totals.masked_fill_(torch.arange(totals.shape[1], device=device) >= places, -torch.inf)
        rows = parents + width * torch.arange(len(parents), device=device)[:, None]
        history = torch.cat([history.flatten(0, 1)[rows], tokens[:, :, None]], 2)

        ended = (tokens == EOS) & totals.isfinite()
        if ended.any():
            scores = totals / length_penalty(length)
            columns = (sentences[:, None].expand_as(ended), history[:, :, 1:-1], totals, scores)
            for sentence, *hypothesis in zip(*(column[ended].tolist() for column in columns), strict=True):
                finished[sentence].append(Hypothesis(*hypothesis))
            best = torch.cat([best, scores.masked_fill(~ended, -torch.inf)], 1).topk(nbest).values
            places = places - ended.sum(1, keepdim=True)
            totals = totals.masked_fill(ended, -torch.inf)

        # A log-probability only falls, so an open hypothesis scores at most this, at the greatest length.
        going = totals.amax(1) / length_penalty((max_lengths + 1).to(totals.dtype)) > best[:, -1]
        if not going.all():
            if not going.any():
                return [sorted(found, key=lambda hypothesis: -hypothesis.score)[:nbest] for found in finished]
            sentences, places, history, totals, best, max_lengths, rows = (
                tensor[going] for tensor in (sentences, places, history, totals, best, max_lengths, rows)
            )
        stepper.select(rows)


def _best_extensions(log_probs: Tensor, totals: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the totals, parent beams and tokens, each (B, K'), of every sentence's best one-token extensions."""
    count, width, vocabulary = log_probs.shape
    if vocabulary < _BLOCK * beam:
        totals, chosen = (log_probs + totals[:, :, None]).flatten(1).topk(min(beam, width * vocabulary))
        return totals, chosen // vocabulary, chosen % vocabulary

    # topk is slow on long rows and amax is fast. The winners lie in the blocks of tokens with the greatest maxima.
    whole = vocabulary - vocabulary % _BLOCK
    maxima = log_probs[:, :, :whole].unflatten(2, (-1, _BLOCK)).amax(3)
    if whole < vocabulary:
        maxima = torch.cat([maxima, log_probs[:, :, whole:].amax(2, keepdim=True)], 2)
    blocks = (maxima + totals[:, :, None]).flatten(1).topk(beam).indices
    parents = (blocks // maxima.shape[2])[:, :, None]
    tokens = (blocks % maxima.shape[2] * _BLOCK)[:, :, None] + torch.arange(_BLOCK, device=blocks.device)
    sentences = torch.arange(count, device=blocks.device)[:, None, None]
    candidates = log_probs[sentences, parents, tokens.clamp(max=vocabulary - 1)] + totals[sentences, parents]
    totals, chosen = candidates.masked_fill_(tokens >= vocabulary, -torch.inf).flatten(1).topk(beam)
    tokens = tokens.flatten(1).gather(1, chosen).clamp_(max=vocabulary - 1)
    return totals, parents[:, :, 0].gather(1, chosen // _BLOCK), tokens

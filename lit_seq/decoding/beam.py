"""Beam search, for every model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, Self, cast

import torch
from torch import Tensor

from lit_seq.decoding.constraints import Constraint, constrain
from lit_seq.decoding.hypothesis import Hypothesis, LengthPenalty
from lit_seq.decoding.stepper import Joinable, Stepper
from lit_seq.special_ids import EOS

_BLOCK = 64
_STRAGGLERS = 0.25  # of a batch. A step costs nearly as much for so few sentences as for twice as many


@dataclass
class Beams:
    """A batch of sentences in the middle of their search. Only those that are not done are here.

    Attributes:
        sentences: (B,) Their numbers in the whole search.
        places: (B, 1) The places in the beam that no finished hypothesis has taken.
        history: (B, K, T) The tokens so far, after the one that starts a line.
        totals: (B, K) Their log-probabilities, or minus infinity where a hypothesis is closed.
        best: (B, nbest) The top scores among the finished.
    """

    sentences: Tensor
    places: Tensor
    history: Tensor
    totals: Tensor
    best: Tensor

    @classmethod
    def start(cls, sentences: Tensor, beam: int, nbest: int) -> Self:
        """Begin each sentence with one empty hypothesis."""
        zeros = torch.zeros(len(sentences), 1, device=sentences.device)
        return cls(sentences, zeros.long() + beam, zeros.long()[:, None] + EOS, zeros, zeros.repeat(1, nbest) - inf)

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def length(self) -> int:
        """The length that the hypotheses have after the next step."""
        return self.history.shape[2]

    def keep(self, going: Tensor) -> None:
        """Drop all but these sentences."""
        vars(self).update({name: tensor[going] for name, tensor in vars(self).items()})

    def join(self, other: Self) -> None:
        """Add the sentences of a batch of the same length."""
        vars(self).update({name: torch.cat([tensor, vars(other)[name]]) for name, tensor in vars(self).items()})


def beam_search(
    batches: Iterable[tuple[Stepper, Tensor]],
    max_lengths: Tensor,
    beam: int,
    nbest: int = 1,
    length_penalty: LengthPenalty = LengthPenalty(),  # noqa: B008
    constraints: Sequence[Constraint] = (),
    refill: bool = True,
) -> list[list[Hypothesis]]:
    """Return each sentence's `nbest` best hypotheses, best first. No sentence affects another.

    A hypothesis that ends keeps its place in the beam. A sentence is done when all its places are taken, or when no
    open hypothesis could still enter its `nbest`.

    Args:
        batches: For each, the model before its first step, and the numbers (B,) of its sentences.
        max_lengths: The most tokens for each sentence of all batches, not counting the end of line.
        beam: The places in the beam.
        nbest: How many hypotheses to return, at most `beam`.
        length_penalty: It must not fall as the length grows.
        constraints: Rules on what may be written.
        refill: Let the last few sentences of a batch wait, and join a later batch when that has come as far.
    """
    finished: list[list[Hypothesis]] = [[] for _ in max_lengths]

    def advance(stepper: Stepper, beams: Beams) -> None:
        length, width, device = beams.length, beams.totals.shape[1], beams.totals.device
        rows = beams.totals.flatten().isfinite().nonzero()[:, 0]  # (N,) the open hypotheses
        history, sentences = beams.history.flatten(0, 1), beams.sentences[rows // width]
        log_probs = stepper.step(history[:, -1], rows)  # (N, V)
        constrain(log_probs[:, None], history[rows, None, 1:], sentences, max_lengths[sentences], constraints)
        totals, parents, tokens = _best_extensions(log_probs, rows, beams.totals, beam)
        beams.totals = totals.masked_fill_(torch.arange(totals.shape[1], device=device) >= beams.places, -inf)
        beams.history = torch.cat([history[parents], tokens[:, :, None]], 2)

        if (ended := (tokens == EOS) & totals.isfinite()).any():
            scores = totals / length_penalty(length)
            columns = (beams.sentences[:, None].expand_as(ended), beams.history[:, :, 1:-1], totals, scores)
            for sentence, *hypothesis in zip(*(column[ended].tolist() for column in columns), strict=True):
                finished[sentence].append(Hypothesis(*hypothesis))
            beams.best = torch.cat([beams.best, scores.masked_fill(~ended, -inf)], 1).topk(nbest).values
            beams.places, beams.totals = beams.places - ended.sum(1, keepdim=True), totals.masked_fill(ended, -inf)

        # A log-probability only falls, so an open hypothesis scores at most this, at the greatest length.
        bound = beams.totals.amax(1) / length_penalty((max_lengths[beams.sentences] + 1).to(totals.dtype))
        if not (going := bound > beams.best[:, -1]).all():
            beams.keep(going := going.nonzero()[:, 0])
            parents = parents[going]
        if beams:
            stepper.select(parents)

    waiting: tuple[Any, Beams] | None = None
    for stepper, sentences in batches:
        beams = Beams.start(sentences, beam, nbest)
        while beams:
            if waiting and waiting[1].length == beams.length:
                cast(Joinable, stepper).join(waiting[0])
                beams.join(waiting[1])
                waiting = None
            if len(beams) <= _STRAGGLERS * len(sentences) and refill and not waiting and isinstance(stepper, Joinable):
                waiting = stepper, beams
                break
            advance(stepper, beams)
        del stepper  # and its cache, before the next one is made
    while waiting and waiting[1]:
        advance(*waiting)
    return [sorted(found, key=lambda hypothesis: -hypothesis.score)[:nbest] for found in finished]


def _best_extensions(log_probs: Tensor, rows: Tensor, totals: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the totals, parents' rows and tokens, each (B, K'), of every sentence's best one-token extensions.

    `log_probs` (N, V) are those of the `rows` (N,) of the flattened `totals` (B, K). Any other row is closed.
    """
    (count, width), vocabulary, device = totals.shape, log_probs.shape[1], totals.device
    line_of = rows.new_zeros(count * width).index_copy_(0, rows, torch.arange(len(rows), device=device))
    first_rows = width * torch.arange(count, device=device)[:, None]

    def best_of(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sums = (values.index_select(0, line_of).view(count, width, -1) + totals[:, :, None]).flatten(1)
        best, chosen = sums.topk(min(beam, sums.shape[1]))
        return best, first_rows + chosen // values.shape[1], chosen % values.shape[1]

    if vocabulary < _BLOCK * beam:
        return best_of(log_probs)

    # topk is slow on long rows and amax is fast. The winners lie in the blocks of tokens with the greatest maxima.
    whole = vocabulary - vocabulary % _BLOCK
    maxima = log_probs[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2)
    if whole < vocabulary:
        maxima = torch.cat([maxima, log_probs[:, whole:].amax(1, keepdim=True)], 1)
    _, parents, blocks = best_of(maxima)
    starts = (blocks * _BLOCK).clamp_(max=vocabulary - _BLOCK)  # the last block is short: it repeats tokens
    candidates = log_probs.unfold(1, _BLOCK, 1)[line_of[parents], starts] + totals.flatten()[parents][:, :, None]
    candidates.masked_fill_(torch.arange(_BLOCK, device=device) < (blocks * _BLOCK - starts)[:, :, None], -inf)
    best, chosen = candidates.flatten(1).topk(beam)
    return best, parents.gather(1, chosen // _BLOCK), starts.gather(1, chosen // _BLOCK) + chosen % _BLOCK

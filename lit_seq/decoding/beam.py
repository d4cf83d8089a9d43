"""Beam search, for any model that can take a step."""

from typing import Protocol

import torch
from torch import Tensor

from lit_seq.decoding.constraints import Constraints
from lit_seq.decoding.options import PATIENCE, Hypothesis, Search
from lit_seq.tokenization.tokenizers import EOS


class Stepper(Protocol):
    """A model in the middle of writing K hypotheses for each of B sentences. It starts with K = 1."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read each hypothesis's latest token (B * K,), and return the log-probabilities (B * K, V) of the next."""

    def select(self, rows: Tensor) -> None:
        """Go on with these rows (B', K') of the last step. A line of `rows` comes from one sentence, in order."""


def beam_search(stepper: Stepper, constraints: Constraints, search: Search) -> list[list[Hypothesis]]:
    """Return each sentence's finished hypotheses, best first. No sentence affects another.

    The rule is CTranslate2's. Of a step's `beam` best extensions, those that end the line are finished, and the next
    best take their places. A sentence is done when `PATIENCE * beam` have finished; in greedy search, when one has.
    """
    beam, device = search.beam, constraints.max_lengths.device
    enough = PATIENCE * beam if beam > 1 else 1
    finished: list[list[Hypothesis]] = [[] for _ in constraints.max_lengths]
    sentences = torch.arange(len(finished), device=device)  # (B,) those that are not done
    history = torch.full((len(finished), 1, 1), EOS, device=device)  # (B, K, 1 + T), starting with the start token
    totals = torch.zeros(len(finished), 1, device=device)  # (B, K) the log-probabilities so far

    while True:
        batch, width, _ = history.shape
        log_probs = stepper.step(history[:, :, -1].flatten()).unflatten(0, (batch, width))  # (B, K, V)
        constraints.apply(log_probs, history[:, :, 1:], sentences)

        # Each hypothesis can end in one way, so among twice the beam there are always enough that go on.
        extensions = log_probs.add_(totals[:, :, None]).flatten(1)  # (B, K * V)
        totals, chosen = extensions.topk(min(2 * beam, extensions.shape[1])) if beam > 1 else extensions.max(1, True)
        tokens = chosen % log_probs.shape[2]
        parents = chosen // log_probs.shape[2] + width * torch.arange(batch, device=device)[:, None]
        history = torch.cat([history.flatten(0, 1)[parents], tokens[:, :, None]], 2)

        has_ended = (tokens == EOS) & totals.isfinite()
        has_ended[:, beam:] = False
        collect(finished, has_ended, sentences, history, totals)
        totals, kept = totals.masked_fill(tokens == EOS, -torch.inf).topk(min(beam, totals.shape[1]))
        needs_more = torch.tensor([len(finished[sentence]) < enough for sentence in sentences.tolist()], device=device)
        going = (needs_more & totals[:, 0].isfinite()).nonzero()  # (B', 1)
        if not len(going):
            return list(map(search.ranked, finished))
        rows = going[:, 0]
        sentences, history, totals = sentences[rows], history[going, kept[rows]], totals[rows]
        stepper.select(parents[going, kept[rows]])


def collect(
    finished: list[list[Hypothesis]], has_ended: Tensor, sentences: Tensor, history: Tensor, totals: Tensor
) -> None:
    """Add the hypotheses (B, K) that have just ended to their sentences' lists."""
    rows, columns = has_ended.nonzero(as_tuple=True)
    ended = sentences[rows].tolist(), history[rows, columns, 1:-1].tolist(), totals[rows, columns].tolist()
    for sentence, ids, log_prob in zip(*ended, strict=True):
        finished[sentence].append(Hypothesis(ids, log_prob))

"""Drawing tokens, and whole lines, at random."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_seq.decoding.constraints import Constraint, constrain
from lit_seq.decoding.hypothesis import Hypothesis, LengthPenalty
from lit_seq.decoding.stepper import Stepper
from lit_seq.errors import require, require_not_negative, require_positive
from lit_seq.special_ids import EOS


@dataclass
class Sampler:
    """Draws the next token.

    Attributes:
        temperature: Divides the log-probabilities. 0 always takes the likeliest token.
        top_k: Draw among this many of the likeliest tokens.
        top_p: Draw among the fewest likeliest tokens that together have this probability.
        seed: Makes the draws repeatable. Without it they follow torch's global generator.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        require_not_negative(temperature=self.temperature)
        require_positive(top_k=self.top_k)
        require(0 < self.top_p <= 1, f"top_p must be above 0 and at most 1, but is {self.top_p}.")
        self._generator = None if self.seed is None else torch.Generator().manual_seed(self.seed % 2**64)

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """Return the distributions (N, V) that are drawn from: on the host, in the precision of the settings."""
        if self.temperature >= 1e-3 and self.top_k is None and self.top_p == 1:  # nothing needs ranking
            return (log_probs.cpu().double() / self.temperature).softmax(1)
        kept = min(1 if self.temperature == 0 else self.top_k or log_probs.shape[1], log_probs.shape[1])
        ranked, order = log_probs.cpu().max(1, keepdim=True) if kept == 1 else log_probs.cpu().topk(kept)
        ranked = ranked.double()
        probs = ((ranked - ranked[:, :1]) / max(self.temperature, 1e-30)).softmax(1)
        if self.top_p < 1:
            probs = probs.masked_fill(probs.cumsum(1) - probs >= self.top_p, 0)
        return probs.new_zeros(log_probs.shape).scatter_(1, order, probs / probs.sum(1, keepdim=True))

    def __call__(self, log_probs: Tensor) -> Tensor:
        """Return one token (N,) for each row of `log_probs` (N, V)."""
        probs = self.probabilities(log_probs)  # the same seed draws the same tokens on any device
        return torch.multinomial(probs, 1, generator=self._generator)[:, 0].to(log_probs.device)


def sample_lines(
    stepper: Stepper,
    max_lengths: Tensor,
    seeds: Sequence[int],
    count: int,
    sampler: Sampler,
    length_penalty: LengthPenalty,
    constraints: Sequence[Constraint],
) -> list[list[Hypothesis]]:
    """Draw `count` lines for each sentence, from a seed of its own. The arguments are as in `beam_search`."""
    device, longest = max_lengths.device, int(max_lengths.max())
    luck = torch.stack(
        [torch.rand(longest + 1, count, generator=torch.Generator().manual_seed(seed)).double() for seed in seeds]
    )
    drawn: list[list[Hypothesis]] = [[] for _ in seeds]
    sentences = torch.arange(len(seeds), device=device)
    history = torch.full((len(seeds), 1, 1), EOS, device=device)  # (B, K, T), after the token that starts a line
    totals = torch.zeros(len(seeds), count, device=device)
    writing = torch.ones_like(totals, dtype=torch.bool)

    while writing.any():
        length, width = history.shape[2], history.shape[1]
        log_probs = stepper.step(history[:, :, -1].flatten()).unflatten(0, (-1, width))  # (B, K, V)
        constrain(log_probs, history[:, :, 1:], sentences, max_lengths[sentences], constraints)
        log_probs[:, :, EOS].masked_fill_(log_probs.amax(2).isinf(), -1e9)  # where all is forbidden, the line ends
        bounds = sampler.probabilities(log_probs.flatten(0, 1)).cumsum(1)
        draws = luck[sentences.cpu(), length - 1].view(len(bounds), -1) * bounds[:, -1:]
        tokens = torch.searchsorted(bounds, draws, right=True).view(-1, count, 1).to(device)
        totals = totals + log_probs.expand(-1, count, -1).gather(2, tokens)[:, :, 0]
        history = torch.cat([history.expand(-1, count, -1), tokens], 2)

        ended = writing & (tokens[:, :, 0] == EOS)
        columns = (sentences[:, None].expand_as(ended), history[:, :, 1:-1], totals, totals / length_penalty(length))
        for sentence, *hypothesis in zip(*(column[ended].tolist() for column in columns), strict=True):
            drawn[sentence].append(Hypothesis(*hypothesis))
        writing = writing & ~ended
        going = writing.any(1)
        rows = torch.arange(len(going) * width, device=device).view(-1, width).expand(-1, count)[going]
        sentences, history, totals, writing = (tensor[going] for tensor in (sentences, history, totals, writing))
        if len(rows):
            stepper.select(rows)
    return [sorted(lines, key=lambda line: -line.score) for lines in drawn]

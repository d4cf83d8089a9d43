"""Sampling tokens and whole lines, with temperature, top-k and top-p."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from lit_seq.decoding.beam import Constraints, Stepper, collect
from lit_seq.decoding.options import Hypothesis
from lit_seq.kernels.dispatch import steps_between_reads, to_device
from lit_seq.part import NonNegative, Positive, Range, checked
from lit_seq.tokenization.tokenizers import EOS


@checked
@dataclass
class Sampler:
    """Samples the next token.

    Attributes:
        temperature: The sampling temperature, which divides the log-probabilities. 0 is greedy decoding.
        top_k: Sample only among this many of the likeliest tokens.
        top_p: Nucleus sampling: sample among the smallest set of tokens that has this total probability.
        seed: The random seed, for repeatable samples. Without it, torch's global generator is used.
    """

    temperature: NonNegative[float] = 1.0
    top_k: Positive[int] | None = None
    top_p: Annotated[float, Range(gt=0, le=1)] = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        self._generator = None if self.seed is None else torch.Generator().manual_seed(self.seed % 2**64)

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """Return the sampling distributions (N, V) after temperature, top-k and top-p, in float64."""
        if log_probs.device.type == "mps":  # which has no float64
            log_probs = log_probs.cpu()
        if self.temperature >= 1e-3 and self.top_k is None and self.top_p == 1:  # nothing needs ranking
            return (log_probs.double() / self.temperature).softmax(1)
        kept = min(1 if self.temperature == 0 else self.top_k or log_probs.shape[1], log_probs.shape[1])
        ranked, order = log_probs.max(1, keepdim=True) if kept == 1 else log_probs.topk(kept)
        ranked = ranked.double()
        probs = ((ranked - ranked[:, :1]) / max(self.temperature, 1e-30)).softmax(1)
        if self.top_p < 1:
            probs = probs.masked_fill(probs.cumsum(1) - probs >= self.top_p, 0)
        return probs.new_zeros(log_probs.shape).scatter_(1, order, probs / probs.sum(1, keepdim=True))

    def __call__(self, log_probs: Tensor) -> Tensor:
        """Return one token (N,) for each row of `log_probs` (N, V)."""
        probs = self.probabilities(log_probs)
        # `torch.multinomial`'s method, with the host's noise, so that a seed draws the same tokens on any device.
        noise = torch.empty(probs.shape, dtype=probs.dtype, device="cpu").exponential_(generator=self._generator)
        return (probs / to_device(noise, probs.device)).argmax(1).to(log_probs.device)


def sample_lines(
    stepper: Stepper, constraints: Constraints, sampler: Sampler, seeds: Sequence[int], count: int
) -> list[list[Hypothesis]]:
    """Sample `count` hypotheses for each sentence. Each sentence has its own seed, so batching has no effect."""
    steps = constraints.longest + 1
    noise = torch.stack([torch.rand(steps, count, generator=torch.Generator().manual_seed(seed)) for seed in seeds])
    device = constraints.max_lengths.device
    noise = to_device(noise, device)
    drawn: list[list[Hypothesis]] = [[] for _ in seeds]
    unread: list[tuple[Tensor, Tensor, Tensor]] = []
    sentences = torch.arange(len(seeds), device=device)
    history = torch.full((len(seeds), 1, 1), EOS, device=device)  # (B, K, 1 + T), starting with the start token
    totals = torch.zeros(len(seeds), count, device=device)
    is_open = torch.ones_like(totals, dtype=torch.bool)

    while True:
        batch, width, length = history.shape
        log_probs = stepper.step(history[:, :, -1].flatten()).unflatten(0, (batch, width))  # (B, K, V)
        constraints.apply(log_probs, history[:, :, 1:], sentences)
        log_probs[:, :, EOS].masked_fill_(log_probs.amax(2).isinf(), -1e9)  # if every token is forbidden, emit EOS
        cumulative = sampler.probabilities(log_probs.flatten(0, 1)).cumsum(1)
        draws = noise[sentences, length - 1].view(len(cumulative), -1).to(cumulative.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, draws, right=True).view(-1, count, 1).to(device)
        totals = totals + log_probs.expand(-1, count, -1).gather(2, tokens)[:, :, 0]
        history = torch.cat([history.expand(-1, count, -1), tokens], 2)

        has_ended = is_open & (tokens[:, :, 0] == EOS)
        unread.append((has_ended, history, totals))
        is_open = is_open & ~has_ended

        rows = torch.arange(batch, device=device)
        if length % steps_between_reads(device) == 0 or length > constraints.longest:
            collect(drawn, sentences, unread)
            rows = is_open.any(1).nonzero()[:, 0]
            if not len(rows):
                return drawn
        sentences, history, totals, is_open = (tensor[rows] for tensor in (sentences, history, totals, is_open))
        stepper.select(torch.arange(batch * width, device=device).view(batch, width).expand(-1, count)[rows])

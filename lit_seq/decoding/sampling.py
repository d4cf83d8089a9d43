"""Drawing tokens at random."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_seq.errors import require, require_not_negative, require_positive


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
        ranked, order = log_probs.cpu().double().sort(dim=1, descending=True, stable=True)
        kept = 1 if self.temperature == 0 else self.top_k
        ranked = ranked[:, :kept]
        probs = ((ranked - ranked[:, :1]) / max(self.temperature, 1e-30)).softmax(1)
        if self.top_p < 1:
            probs = probs.masked_fill(probs.cumsum(1) - probs >= self.top_p, 0)
        return probs.new_zeros(log_probs.shape).scatter_(1, order[:, :kept], probs / probs.sum(1, keepdim=True))

    def __call__(self, log_probs: Tensor) -> Tensor:
        """Return one token (N,) for each row of `log_probs` (N, V)."""
        probs = self.probabilities(log_probs)  # the same seed draws the same tokens on any device
        return torch.multinomial(probs, 1, generator=self._generator)[:, 0].to(log_probs.device)

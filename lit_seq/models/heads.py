"""From a network's vectors to probabilities of the next token."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.layers.loss import cross_entropy, precise
from lit_seq.spec import Part


class Head(Part, nn.Module, ABC):
    """The output layer."""

    @abstractmethod
    def build(self, embedding: nn.Parameter, counts: Sequence[int]) -> None:
        """Make the parameters, given the target's input vectors (V, D) and how often each token occurs."""

    @abstractmethod
    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of smoothed losses of `hidden` (N, D), and each row's plain NLL (N,)."""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """(N, D) to (N, V), in float32 at least."""


class Softmax(Head):
    """A softmax over the whole vocabulary. Its bias starts at the tokens' log frequencies.

    Args:
        tied: Use the target's input vectors as the output weights.
    """

    def __init__(self, tied: bool = True) -> None:
        super().__init__()
        self.tied = tied

    def build(self, embedding: nn.Parameter, counts: Sequence[int]) -> None:
        own = torch.randn_like(embedding) * embedding.shape[1] ** -0.5
        self.weight = embedding if self.tied else nn.Parameter(own)
        log_counts = torch.tensor(counts, dtype=embedding.dtype).log1p()
        self.bias = nn.Parameter(log_counts - log_counts.mean())

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        return cross_entropy(hidden, self.weight, self.bias, targets, weights, smoothing)

    def log_probs(self, hidden: Tensor) -> Tensor:
        logits = precise(F.linear(hidden, self.weight, self.bias))
        return logits.log_softmax(1) if logits.requires_grad else torch.log_softmax(logits, 1, out=logits)

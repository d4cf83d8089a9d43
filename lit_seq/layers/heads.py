"""From a network's vectors to probabilities of the next token."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require, require_choice
from lit_seq.kernels.cross_entropy import cross_entropy, log_softmax_, logits_of, row_chunks
from lit_seq.kernels.paths import compiled, takes_cpu_path
from lit_seq.layers.embeddings import Embeddings
from lit_seq.part import Part


class Head(Part, nn.Module, ABC):
    """The output layer. Its losses follow from `log_probs`; a head overrides them only to be faster."""

    @abstractmethod
    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        """Make the parameters, given the input vectors and how often each target token occurs."""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """(N, D) to (N, V), in float32 at least."""

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of label-smoothed cross-entropies of `hidden` (N, D), and each row's NLL (N,)."""
        log_probs = self.log_probs(hidden)
        nll = F.nll_loss(log_probs, targets, reduction="none")
        smoothed = (1 - smoothing) * nll - smoothing * log_probs.mean(1)
        return (weights * smoothed).sum(), nll.detach()

    def compiled_loss(self, hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        """`loss`, for a task that is compiled."""
        return self.loss(hidden, *others)

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, rival: Tensor, agreement: float
    ) -> tuple[Tensor, Tensor]:
        """Return `loss` plus `agreement` times R-Drop's divergence (Liang et al. 2021), and that divergence (N,).

        It is KL(p || q) + KL(q || p), where p is predicted from `hidden`, and q, held fixed, from `rival` (N, D).
        """
        log_p, log_q = self.log_probs(hidden), self.log_probs(rival).detach()
        divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)
        loss, _ = self.loss(hidden, targets, weights, smoothing)
        return loss + agreement * (weights * divergence).sum(), divergence.detach()


class Softmax(Head):
    """A softmax over the whole vocabulary.

    Args:
        tied: Use the target's input vectors as the output weights; or with `source`, the source's.
        frequency_bias: Start the bias at the tokens' log frequencies, and not at 0.
    """

    _fixed = ("tied", "frequency_bias")

    def __init__(self, tied: bool | Literal["source"] = True, frequency_bias: bool = True) -> None:
        super().__init__()
        require_choice("tied", tied, True, False, "source")
        self.tied, self.frequency_bias = tied, frequency_bias

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        table = embeddings.target
        if self.tied == "source":
            require(embeddings.one_vocabulary, "tied is source, which needs one tokenizer for both sides.")
            table = embeddings.source or table
        own = torch.randn_like(table.weight) * table.embedding_dim**-0.5
        self.weight = table.weight if self.tied else nn.Parameter(own)
        log_counts = torch.tensor(counts, dtype=own.dtype).log1p()
        self.bias = nn.Parameter((log_counts - log_counts.mean()) * self.frequency_bias)

    def log_probs(self, hidden: Tensor) -> Tensor:
        return log_softmax_(logits_of(hidden, self.weight, self.bias))

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        loss, nll, _ = cross_entropy(hidden, self.weight, self.bias, targets, weights, smoothing)
        return loss, nll

    def compiled_loss(self, hidden: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        """A GPU that can hold all the logits takes the formula, which compiles into a few calls."""
        fits = not takes_cpu_path(hidden.device) and len(list(row_chunks(hidden, len(self.bias)))) == 1
        is_plain = type(self).loss is Softmax.loss
        return compiled(Head.loss)(self, hidden, *others) if fits and is_plain else self.loss(hidden, *others)

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, rival: Tensor, agreement: float
    ) -> tuple[Tensor, Tensor]:
        loss, _, divergence = cross_entropy(
            hidden, self.weight, self.bias, targets, weights, smoothing, rival, agreement
        )
        return loss, divergence

"""Output layers, from hidden states to next-token probabilities: the full and the adaptive softmax."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.kernels.cross_entropy import (
    at_least_float32,
    cross_entropy,
    log_softmax_,
    logits_of,
    row_chunks,
    sample_tokens,
    sampled_cross_entropy,
)
from lit_seq.kernels.dispatch import compiled, takes_cpu_path
from lit_seq.kernels.packing import rounded_up
from lit_seq.layers.embeddings import Embeddings
from lit_seq.part import Part, Positive, check_setting


class Head(Part, nn.Module, ABC):
    """The output layer. Its losses follow from `log_probs`; a head overrides them only to be faster."""

    @abstractmethod
    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        """Create the parameters, given the embeddings to tie to and each target token's count in the training text."""

    @abstractmethod
    def log_probs(self, hidden: Tensor) -> Tensor:
        """Return the log-probabilities (N, V) for the hidden states (N, D), in float32 or higher precision."""

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of label-smoothed cross-entropies of `hidden` (N, D), and each row's NLL (N,)."""
        log_probs = self.log_probs(hidden)
        nll = F.nll_loss(log_probs, targets, reduction="none")
        smoothed = (1 - smoothing) * nll - smoothing * log_probs.mean(1)
        return (weights * smoothed).sum(), nll.detach()

    def training_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, source: Tensor | None, compiles: bool
    ) -> tuple[Tensor, Tensor]:
        """Return `loss`, or an estimate of it, for a training step whose batch has these `source` ids."""
        return self.loss(hidden, targets, weights, smoothing)

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, other: Tensor, kl_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Return `loss` plus `kl_weight` times R-Drop's divergence (Liang et al. 2021), and that divergence (N,).

        It is KL(p || q) + KL(q || p), with p from `hidden`, and q, held fixed, from the second pass `other` (N, D).
        """
        log_p, log_q = self.log_probs(hidden), self.log_probs(other).detach()
        divergence = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)
        loss, _ = self.loss(hidden, targets, weights, smoothing)
        return loss + kl_weight * (weights * divergence).sum(), divergence.detach()


class Softmax(Head):
    """A softmax over the whole vocabulary.

    Args:
        tied: Tie the output weights to the target embeddings, or with `source`, to the source embeddings.
        frequency_bias: Initialise the output bias to the tokens' centred log frequencies instead of 0.
        samples: Sampled softmax: a training step on a CPU scores the tokens of its batch and about this many others,
            and estimates the sum over all from them. A small vocabulary, a GPU and evaluation score every token.
    """

    may_change_on_resume = ("samples",)
    only_for_new_weights = ("frequency_bias",)
    _fixed = ("tied", "frequency_bias")
    _counts: np.ndarray | None = None  # a subclass with its own `build` has none, and so does not sample

    def __init__(
        self, tied: bool | Literal["source"] = True, frequency_bias: bool = True, samples: Positive[int] | None = None
    ) -> None:
        super().__init__()
        check_setting("tied", tied, Literal[True, False, "source"])
        self.tied = tied
        self.frequency_bias = frequency_bias
        self.samples = samples

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        table = embeddings.target
        if self.tied == "source":
            require(embeddings.one_vocabulary, "tied is source, which needs one tokenizer for both sides.")
            table = embeddings.source or table
        own = torch.randn_like(table.weight) * table.embedding_dim**-0.5
        self.weight = table.weight if self.tied else nn.Parameter(own)
        log_counts = torch.tensor(counts, dtype=own.dtype).log1p()
        self.bias = nn.Parameter((log_counts - log_counts.mean()) * self.frequency_bias)
        self._counts = np.array(counts)
        self._knows_source = getattr(embeddings, "one_vocabulary", False)

    def log_probs(self, hidden: Tensor) -> Tensor:
        return log_softmax_(logits_of(hidden, self.weight, self.bias))

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        if type(self).log_probs is not Softmax.log_probs:
            return super().loss(hidden, targets, weights, smoothing)
        loss, nll, _ = cross_entropy(hidden, self.weight, self.bias, targets, weights, smoothing)
        return loss, nll

    def training_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, source: Tensor | None, compiles: bool
    ) -> tuple[Tensor, Tensor]:
        arguments = hidden, targets, weights, smoothing
        if self._has_own_formula:
            return self.loss(*arguments)
        on_cpu = takes_cpu_path(hidden.device)
        if on_cpu and self.samples and self._counts is not None:
            # With one vocabulary, a token of the source is a likely wrong prediction, so those are always scored.
            certain = targets if source is None or not self._knows_source else torch.cat([targets, source.flatten()])
            if chosen := sample_tokens(self._counts, certain, self.samples):
                return sampled_cross_entropy(self.weight, self.bias, chosen, *arguments)
        if compiles and not on_cpu and len(list(row_chunks(hidden, len(self.bias)))) == 1:
            return compiled(Head.loss)(self, *arguments)  # the GPU can hold all the logits, and the formula fuses
        return self.loss(*arguments)

    def paired_loss(
        self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float, other: Tensor, kl_weight: float
    ) -> tuple[Tensor, Tensor]:
        if self._has_own_formula:
            return super().paired_loss(hidden, targets, weights, smoothing, other, kl_weight)
        loss, _, kl = cross_entropy(hidden, self.weight, self.bias, targets, weights, smoothing, other, kl_weight)
        return loss, kl

    @property
    def _has_own_formula(self) -> bool:
        """Whether a subclass overrides `log_probs` or `loss`, which the fast kernels would skip."""
        return type(self).log_probs is not Softmax.log_probs or type(self).loss is not Softmax.loss


class AdaptiveSoftmax(Head):
    """Adaptive softmax (Grave et al. 2017): frequent tokens and clusters first, then a narrower softmax per cluster.

    torch's own cannot be tied, needs ids sorted by frequency, and gives no gradient to a cluster that a batch misses.

    Args:
        cutoffs: The frequency ranks at which the clusters start. By default, at 80% and 95% of the token mass.
        divisor: The factor by which the projection width shrinks from each cluster to the next.
        tied: Tie the output weights of the frequent tokens, those in no cluster, to their embeddings.
    """

    _fixed = ("cutoffs", "divisor", "tied")
    order: Tensor
    rank: Tensor

    def __init__(self, cutoffs: list[int] | None = None, divisor: float = 4.0, tied: bool = True) -> None:
        super().__init__()
        rising = all(low < high for low, high in itertools.pairwise([0, *(cutoffs or ())]))
        require(rising and cutoffs != [], f"cutoffs must rise from above 0, but are {cutoffs}.")
        require(divisor >= 1, f"divisor must be 1 or more, but is {divisor}.")
        self.cutoffs = cutoffs
        self.divisor = divisor
        self.tied = tied

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        size, dim = embeddings.target.weight.shape
        ranked, order = torch.tensor(counts).sort(descending=True, stable=True)
        covered = torch.searchsorted(ranked.cumsum(0) / ranked.sum(), torch.tensor([0.8, 0.95])) + 1
        cutoffs = self.cutoffs or covered.clamp(max=size - 1).unique().tolist()
        require(cutoffs[-1] < size, f"The last of cutoffs is {cutoffs[-1]:,}, but there are only {size:,} tokens.")
        self._common = cutoffs[0]  # the tokens that are in no cluster
        self._bounds = list(itertools.pairwise([*cutoffs, size]))
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("rank", order.argsort(), persistent=False)

        common, *clusters = (ranked + 1.0).tensor_split(cutoffs)
        self.weight = embeddings.target.weight if self.tied else _random(cutoffs[0], dim)
        self.cluster_weight = _random(len(clusters), dim)
        self.bias = _log_frequencies(torch.cat([common, torch.stack([cluster.sum() for cluster in clusters])]))
        widths = [max(1, int(dim / self.divisor**number)) for number in range(1, len(clusters) + 1)]
        self.projections = nn.ModuleList(nn.Linear(dim, width, bias=False) for width in widths)
        self.tables = nn.ParameterList(map(_random, map(len, clusters), widths))
        self.biases = nn.ParameterList(map(_log_frequencies, clusters))

    def _head_table(self) -> Tensor:
        common = F.embedding(self.order[: self._common], self.weight) if self.tied else self.weight
        return torch.cat([common, self.cluster_weight])

    def log_probs(self, hidden: Tensor) -> Tensor:
        head = at_least_float32(F.linear(hidden, self._head_table(), self.bias)).log_softmax(1)
        parts = [head[:, : self._common]]
        for number, projection in enumerate(self.projections):
            within = at_least_float32(
                F.linear(projection(hidden), self.tables[number], self.biases[number])
            ).log_softmax(1)
            parts.append(within + head[:, self._common + number, None])
        return torch.cat(parts, 1).index_select(1, self.rank)

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        if smoothing:  # label smoothing needs every token's probability
            return super().loss(hidden, targets, weights, smoothing)
        ranks = self.rank[targets]
        clusters = torch.stack([ranks >= start for start, _ in self._bounds]).sum(0)
        head_targets = torch.where(clusters > 0, self._common + clusters - 1, ranks)
        loss, nll, _ = cross_entropy(hidden, self._head_table(), self.bias, head_targets, weights)
        for number, ((start, _), projection) in enumerate(zip(self._bounds, self.projections, strict=True)):
            inside = clusters == number + 1
            # Pad with other rows, at weight 0. A GPU takes all rows, since counting them would force a sync.
            count = rounded_up(int(inside.sum())) if takes_cpu_path(hidden.device) else len(hidden)
            rows = inside.byte().argsort(descending=True, stable=True)[:count]
            narrow = projection(hidden.index_select(0, rows))
            ids = ((ranks - start) * inside)[rows]
            within = cross_entropy(narrow, self.tables[number], self.biases[number], ids, (weights * inside)[rows])
            loss = loss + within[0]
            nll = nll.index_add(0, rows, within[1] * inside[rows])
        return loss, nll


def _random(rows: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, dim) * 0.5 * dim**-0.5)


def _log_frequencies(counts: Tensor) -> nn.Parameter:
    return nn.Parameter(counts.log() - counts.log().mean())

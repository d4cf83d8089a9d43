"""The adaptive softmax: Grave et al. 2017, "Efficient Softmax Approximation for GPUs".

torch's own cannot be tied, needs ids sorted by frequency, and leaves a cluster that a batch misses without a gradient.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_seq.errors import require
from lit_seq.kernels.cross_entropy import cross_entropy, precise
from lit_seq.layers.embeddings import Embeddings
from lit_seq.layers.heads import Head

_COVERED = (0.8, 0.95)  # the fractions of the training tokens below each cutoff that is chosen


class AdaptiveSoftmax(Head):
    """A softmax over the commonest tokens and a few clusters, and a narrower one within each cluster.

    Args:
        cutoffs: The ranks by frequency at which the clusters start. By default, after 80% and 95% of the text.
        divisor: Each cluster's width is that of the one before it over this.
        tied: Use the commonest tokens' input vectors as their output weights.
    """

    _fixed = ("cutoffs", "divisor", "tied")
    order: Tensor
    rank: Tensor

    def __init__(self, cutoffs: list[int] | None = None, divisor: float = 4.0, tied: bool = True) -> None:
        super().__init__()
        rising = all(low < high for low, high in itertools.pairwise([0, *(cutoffs or ())]))
        require(rising and cutoffs != [], f"cutoffs must rise from above 0, but are {cutoffs}.")
        require(divisor >= 1, f"divisor must be 1 or more, but is {divisor}.")
        self.cutoffs, self.divisor, self.tied = cutoffs, divisor, tied

    def build(self, embeddings: Embeddings, counts: Sequence[int]) -> None:
        size, dim = embeddings.target.weight.shape
        ranked, order = torch.tensor(counts).sort(descending=True, stable=True)
        covered = torch.searchsorted(ranked.cumsum(0) / ranked.sum(), torch.tensor(_COVERED)) + 1
        cutoffs = self.cutoffs or covered.clamp(max=size - 1).unique().tolist()
        require(
            cutoffs[-1] < size, f"The last of cutoffs is {cutoffs[-1]:,}, and the vocabulary has only {size:,} tokens."
        )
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
        common = F.embedding(self.order[: self._bounds[0][0]], self.weight) if self.tied else self.weight
        return torch.cat([common, self.cluster_weight])

    def log_probs(self, hidden: Tensor) -> Tensor:
        head = precise(F.linear(hidden, self._head_table(), self.bias)).log_softmax(1)
        parts = [head[:, : self._bounds[0][0]]]
        for number, projection in enumerate(self.projections):
            within = precise(F.linear(projection(hidden), self.tables[number], self.biases[number])).log_softmax(1)
            parts.append(within + head[:, self._bounds[0][0] + number, None])
        return torch.cat(parts, 1).index_select(1, self.rank)

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
        if smoothing:  # which needs every token's probability
            return super().loss(hidden, targets, weights, smoothing)
        ranks, common = self.rank[targets], self._bounds[0][0]
        clusters = torch.bucketize(ranks, ranks.new_tensor([start for start, _ in self._bounds]), right=True)
        head_targets = torch.where(clusters > 0, common + clusters - 1, ranks)
        loss, nll, _ = cross_entropy(hidden, self._head_table(), self.bias, head_targets, weights)
        for number, ((start, _), projection) in enumerate(zip(self._bounds, self.projections, strict=True)):
            rows = (clusters == number + 1).nonzero()[:, 0]
            narrow = projection(hidden.index_select(0, rows))
            more = cross_entropy(narrow, self.tables[number], self.biases[number], ranks[rows] - start, weights[rows])
            loss, nll = loss + more[0], nll.index_add(0, rows, more[1])
        return loss, nll


def _random(rows: int, dim: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, dim) * 0.5 * dim**-0.5)


def _log_frequencies(counts: Tensor) -> nn.Parameter:
    return nn.Parameter(counts.log() - counts.log().mean())

"""The sampled softmax (Jean et al. 2015): a cheap estimate of `Head.loss`, from some of the vocabulary's tokens."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.kernels.cross_entropy import cross_entropy
from lit_seq.kernels.packing import rounded_up

_FLATTENING = 0.75  # tokens are sampled in proportion to their count to this power
_MAX_SHARE = 0.4  # of the vocabulary. A larger sample saves too little time to justify its noise


def sample_tokens(counts: np.ndarray, certain: Tensor, samples: int) -> tuple[Tensor, Tensor] | None:
    """Choose the ids `certain`, and about `samples` others by priority sampling (Duffield et al. 2007).

    Returns:
        The chosen ids (C,) in order, and the log of each one's weight (C,), with which a sum over them is an unbiased
        estimate of that over all tokens. None if they would be a large part of the vocabulary.
    """
    sizes = torch.from_numpy((counts + 1.0) ** _FLATTENING).index_fill(0, certain, torch.inf)
    count = rounded_up(int(sizes.isinf().sum()) + samples)
    if count > _MAX_SHARE * len(sizes):
        return None
    priorities, ids = (sizes / torch.rand_like(sizes)).topk(count + 1)
    ids = ids[:-1].sort().values
    return ids, (priorities[-1] / sizes[ids]).clamp(min=1).log().float()


def sampled_cross_entropy(
    weight: Tensor,
    bias: Tensor,
    chosen: tuple[Tensor, Tensor],
    hidden: Tensor,
    targets: Tensor,
    weights: Tensor,
    smoothing: float,
) -> tuple[Tensor, Tensor]:
    """Estimate the loss and NLL of `cross_entropy` from the tokens `chosen`, which must include all targets."""
    ids, log_weights = chosen
    table = F.embedding(ids, weight)
    sampled_targets = torch.searchsorted(ids, targets)
    loss, nll, _ = cross_entropy(hidden, table, bias[ids] + log_weights, sampled_targets, weights)
    if smoothing:  # its term is exact, since it needs only each target's logit and the mean logit
        gaps = (hidden * (F.embedding(sampled_targets, table) - weight.mean(0))).sum(1) + bias[targets] - bias.mean()
        loss = loss + smoothing * (weights * gaps).sum()
    return loss, nll

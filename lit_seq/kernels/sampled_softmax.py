"""Choosing the tokens of a sampled softmax (Jean et al. 2015), by priority sampling (Duffield et al. 2007)."""

import numpy as np
import torch
from torch import Tensor

from lit_seq.kernels.packing import rounded_up

_FLATTENING = 0.75  # the power of the counts by which tokens are drawn


def sample_tokens(counts: np.ndarray, targets: Tensor, samples: int) -> tuple[Tensor, Tensor, Tensor]:
    """Choose every token of `targets` (N,), and about `samples` others at random, the more often the commoner.

    Returns:
        The chosen ids (C,); the log of each one's weight (C,), which is 0 for a target; and each target's place (N,)
        among them. With these weights, a sum over the chosen tokens is an unbiased estimate of that over all.
    """
    sizes = torch.from_numpy((counts + 1.0) ** _FLATTENING).index_fill(0, targets, torch.inf)
    count = rounded_up(int(sizes.isinf().sum()) + samples)
    if count >= len(sizes):
        return torch.arange(len(sizes)), torch.zeros(len(sizes)), targets
    priorities, ids = (sizes / torch.rand_like(sizes)).topk(count + 1)
    ids = ids[:-1].sort().values
    log_weights = (priorities[-1] / sizes[ids]).clamp(min=1).log()
    return ids, log_weights.float(), torch.searchsorted(ids, targets)

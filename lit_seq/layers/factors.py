"""Source factors: Sennrich and Haddow 2016, "Linguistic Input Features Improve Neural Machine Translation".

Their vectors are added to the word's, where the paper joins them end to end.
"""

import torch
from torch import Tensor


def add_factors(x: Tensor, is_factor: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Add the vector of each factor in `x` (B, S, D) to the next token's, and close the gaps. Also return the mask."""
    is_token = (~is_factor).long()
    places = is_token.cumsum(1) - is_token  # how many tokens come before
    summed = torch.zeros_like(x).scatter_add(1, places[:, :, None].expand_as(x), x)
    return summed, torch.arange(x.shape[1], device=x.device) < (mask & ~is_factor).sum(1, keepdim=True)

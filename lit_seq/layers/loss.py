"""Projection onto the vocabulary and cross-entropy, in chunks, so that the full logits never exist.

`F.linear_cross_entropy` chunks only without label smoothing, and torch 2.11 lacks it.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_CPU_CHUNK = 2**21  # logits held at once: enough for efficient products, few enough to stay in cache
_GPU_CHUNK = 2**27
_FEWEST_ROWS = 256


def cross_entropy(
    hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of smoothed losses, and each row's plain NLL (N,), which has no gradient.

    Args:
        hidden: (N, D)
        weight: (V, D)
        bias: (V,)
        targets: (N,)
        weights: (N,) Each row's factor in the sum. They get no gradient.
        smoothing: The share of each target that is spread evenly over the vocabulary.
    """
    return _CrossEntropy.apply(hidden, weight, bias, targets, weights, smoothing, torch.is_grad_enabled())


def row_chunks(hidden: Tensor, vocabulary: int) -> Iterator[slice]:
    """Yield runs of rows whose logits are small enough to hold at once."""
    most = (_CPU_CHUNK if hidden.device.type == "cpu" else _GPU_CHUNK) // vocabulary
    rows = max(_FEWEST_ROWS, most - most % _FEWEST_ROWS)
    return (slice(start, start + rows) for start in range(0, len(hidden), rows))


def precise(x: Tensor) -> Tensor:
    """Return `x` in float32 if it has less precision than that."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class _CrossEntropy(torch.autograd.Function):
    """Forms each chunk's gradients while its logits are at hand; `backward` only scales them."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Tensor,
        weights: Tensor,
        smoothing: float,
        learning: bool,
    ) -> tuple[Tensor, Tensor]:
        device = hidden.device.type
        product = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        with torch.autocast(device, enabled=False):
            # A column of ones makes the bias part of the product, and its gradient part of another.
            x = torch.nn.functional.pad(precise(hidden), (0, 1), value=1)
            table = precise(torch.cat([weight, bias[:, None]], 1))
            weighted = x * weights[:, None]
            nll = x.new_empty(len(x))
            x_gradient, table_gradient = torch.empty_like(x), torch.zeros_like(table)
            low_x, low_table, low_weighted = x.to(product), table.to(product), weighted.to(product)
            for rows in row_chunks(x, len(table)):
                logits = precise(low_x[rows] @ low_table.T)
                log_probs = torch.log_softmax(logits, 1, out=logits)
                nll[rows] = -log_probs.gather(1, targets[rows, None])[:, 0]
                if learning:
                    probs = log_probs.exp_().to(product)
                    x_gradient[rows] = probs @ low_table
                    table_gradient += probs.T @ low_weighted[rows]

            # The smoothed target's side needs no pass over the logits: only its expected row of the table.
            gold, mean = table[targets], table.mean(0)
            loss = weights.to(x.dtype) @ nll + smoothing * (weighted * (gold - mean)).sum()
            if learning:
                x_gradient.sub_(gold.lerp_(mean, smoothing)).mul_(weights[:, None])
                table_gradient.index_add_(0, targets, weighted, alpha=smoothing - 1)
                table_gradient -= smoothing / len(table) * weighted.sum(0)
                ctx.save_for_backward(x_gradient, table_gradient)
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        return x[:, :-1] * scale, table[:, :-1] * scale, table[:, -1] * scale, None, None, None, None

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
    return _CrossEntropy.apply(hidden, weight, bias, targets, weights, smoothing, None, 0, torch.is_grad_enabled())[:2]


def paired_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    weights: Tensor,
    smoothing: float,
    rival: Tensor,
    agreement: float,
) -> tuple[Tensor, Tensor]:
    """`cross_entropy`, with `agreement` times each row's divergence from the fixed prediction of `rival` (N, D) added.

    The divergence is the sum of the two KL divergences, and is returned (N,) in the place of the NLL.
    """
    arguments = (hidden, weight, bias, targets, weights, smoothing, rival.detach(), agreement, torch.is_grad_enabled())
    return _CrossEntropy.apply(*arguments)[::2]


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
        rival: Tensor | None,
        agreement: float,
        learning: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        device = hidden.device.type
        product = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        with torch.autocast(device, enabled=False):
            # A column of ones makes the bias part of the product, and its gradient part of another.
            x = _with_ones(hidden)
            table = precise(torch.cat([weight, bias[:, None]], 1))
            weighted = x * weights[:, None]
            nll, divergence = x.new_empty(len(x)), x.new_zeros(len(x))
            x_gradient, table_gradient = torch.empty_like(x), torch.zeros_like(table)
            low_x, low_table, low_weighted = x.to(product), table.to(product), weighted.to(product)
            for rows in row_chunks(x, len(table)):
                log_probs = _log_probs(low_x[rows], low_table)
                nll[rows] = -log_probs.gather(1, targets[rows, None])[:, 0]
                if rival is not None:
                    others = _log_probs(_with_ones(rival[rows]).to(product), low_table)
                    divergence[rows], slopes = _divergence(log_probs, others, agreement)
                if learning:
                    slopes = (log_probs.exp_() if rival is None else slopes).to(product)
                    x_gradient[rows] = slopes @ low_table
                    table_gradient += slopes.T @ low_weighted[rows]

            # The smoothed target's side needs no pass over the logits: only its expected row of the table.
            gold, mean = table[targets], table.mean(0)
            loss = weights.to(x.dtype) @ (nll + agreement * divergence) + smoothing * (weighted * (gold - mean)).sum()
            if learning:
                x_gradient.sub_(gold.lerp_(mean, smoothing)).mul_(weights[:, None])
                table_gradient.index_add_(0, targets, weighted, alpha=smoothing - 1)
                table_gradient -= smoothing / len(table) * weighted.sum(0)
                ctx.save_for_backward(x_gradient, table_gradient)
        ctx.mark_non_differentiable(nll, divergence)
        return loss, nll, divergence

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        return x[:, :-1] * scale, table[:, :-1] * scale, table[:, -1] * scale, *[None] * 6


def _with_ones(hidden: Tensor) -> Tensor:
    return torch.nn.functional.pad(precise(hidden), (0, 1), value=1)


def _log_probs(x: Tensor, table: Tensor) -> Tensor:
    logits = precise(x @ table.T)
    return torch.log_softmax(logits, 1, out=logits)


def _divergence(log_p: Tensor, log_q: Tensor, agreement: float) -> tuple[Tensor, Tensor]:
    """Return KL(p, q) + KL(q, p), and p plus `agreement` times its gradient in p's logits. This uses up its inputs."""
    gap = log_p - log_q
    p, q = log_p.exp_(), log_q.exp_()
    backward = -torch.linalg.vecdot(q, gap)
    forward = gap.mul_(p).sum(1)
    slopes = p.mul_(1 + agreement * (1 - forward[:, None])).add_(gap.sub_(q), alpha=agreement)
    return forward + backward, slopes

"""Fast versions of `Head.loss` and `Head.paired_loss` for a softmax.

The exact cross-entropy is fused and chunked, and never materialises the full logits. The sampled softmax (Jean et al.
2015) is a cheaper estimate of it, from some of the vocabulary's tokens.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.kernels.dispatch import takes_cpu_path
from lit_seq.kernels.packing import rounded_up

_CPU_CHUNK = 2**21  # logits held at once: enough for efficient products, few enough to stay in cache
_MAX_CPU_CHUNK = 2**23  # each chunk also passes over the whole table, so a wide one is worth more rows
_GPU_CHUNK = 2**27
_MIN_ROWS = 256
_MIN_PROBABILITY = 1e-30
_SAMPLING_EXPONENT = 0.75  # tokens are sampled in proportion to their count to this power
_MAX_SAMPLED_SHARE = 0.4  # of the vocabulary. A larger sample saves too little time to justify its noise


def cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    weights: Tensor,
    smoothing: float = 0.0,
    other: Tensor | None = None,
    kl_weight: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weighted sum of losses and, without gradients, each row's NLL (N,) and divergence (N,).

    The logits are those of `hidden` (N, D) under `weight` (V, D) and `bias` (V,). With `other` (N, D), each loss gains
    `kl_weight` times the divergence from its prediction. Neither `other` nor `weights` (N,) gets a gradient.
    """
    device = hidden.device.type
    low = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    learning = torch.is_grad_enabled()
    with torch.no_grad(), torch.autocast(device, enabled=False):
        x, table = at_least_float32(hidden), at_least_float32(weight)
        weights = weights.detach().to(x.dtype)
        weighted = x * weights[:, None]
        low_x, low_table, low_bias, low_weighted = (tensor.to(low) for tensor in (x, table, bias, weighted))
        nll = x.new_empty(len(x))
        divergence = x.new_zeros(len(x))
        x_gradient = torch.empty_like(x)
        bias_gradient = x.new_zeros(len(table))
        table_gradient = None
        if learning and weight.requires_grad:
            table_gradient = torch.empty_like(table) if len(x) else torch.zeros_like(table)

        for rows in row_chunks(x, len(table)):  # each chunk's gradients are formed while its logits are at hand
            gold = targets[rows, None]
            if other is None:
                logit_gradient, nll[rows] = _probabilities(low_x[rows], low_table, low_bias, gold)
            else:
                pair = [logits_of(vectors[rows].to(low), low_table, low_bias) for vectors in (low_x, other)]
                logit_gradient, nll[rows], divergence[rows] = _with_divergence(pair[0], pair[1], gold, kl_weight)
            if learning:  # the gradient of the NLL in the logits is the probabilities minus the target
                logit_gradient.scatter_add_(1, gold, logit_gradient.new_full(gold.shape, smoothing - 1))
                bias_gradient.addmv_(logit_gradient.T, weights[rows])
                logit_gradient = logit_gradient.to(low)
                x_gradient[rows] = logit_gradient @ low_table
            if table_gradient is not None:
                _add_product(table_gradient, logit_gradient.T, low_weighted[rows], first=rows.start == 0)

        loss = weights @ (nll + kl_weight * divergence)
        if smoothing:  # the uniform part of the target needs no pass over the logits: only the table's mean row
            mean = table.mean(0)
            gaps = (x * (table[targets] - mean)).sum(1) + bias[targets] - bias.mean()
            loss += smoothing * (weights @ gaps)
            if learning:
                x_gradient -= smoothing * mean
                bias_gradient -= smoothing / len(table) * weights.sum()
            if table_gradient is not None:
                table_gradient -= smoothing / len(table) * weighted.sum(0)
    if learning:
        gradients = (x_gradient.mul_(weights[:, None]), table_gradient, bias_gradient)
        loss = _PrecomputedGradients.apply(loss, gradients, hidden, weight, bias)
    return loss, nll, divergence


def row_chunks(hidden: Tensor, vocabulary: int) -> Iterator[slice]:
    """Yield slices of the rows of `hidden` whose logits are small enough to hold at once."""
    on_cpu = min(max(_CPU_CHUNK, 4 * hidden.shape[1] * vocabulary), _MAX_CPU_CHUNK)
    rows = (on_cpu if takes_cpu_path(hidden.device) else _GPU_CHUNK) // vocabulary
    rows = max(_MIN_ROWS, rows - rows % _MIN_ROWS)
    return (slice(start, start + rows) for start in range(0, len(hidden), rows))


def at_least_float32(x: Tensor) -> Tensor:
    """Return `x` in float32 if it has less precision than that."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def logits_of(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `F.linear` in float32 or higher. On the CPU the bias is added in place, which saves a slow pass."""
    if takes_cpu_path(hidden.device) and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return F.linear(hidden, weight).add_(bias)
    return at_least_float32(F.linear(hidden, weight, bias))


def log_softmax_(logits: Tensor) -> Tensor:
    """Return the log-softmax of `logits` (N, V), in place unless autograd needs them or the device is MPS."""
    if logits.requires_grad or logits.device.type == "mps":
        return logits.log_softmax(1)
    return torch.log_softmax(logits, 1, out=logits)


class _PrecomputedGradients(torch.autograd.Function):
    """Connects a loss to its `inputs`, whose `gradients` are already computed. `backward` only scales them."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: tuple[Tensor | None, ...], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.saved_tensors
        scaled = iter(torch._foreach_mul([gradient for gradient in gradients if gradient is not None], scale))
        return None, None, *(None if gradient is None else next(scaled) for gradient in gradients)


def _probabilities(hidden: Tensor, weight: Tensor, bias: Tensor, gold: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities (N, V), and the NLL (N,) of `gold` (N, 1)."""
    if takes_cpu_path(gold.device):  # one pass instead of two, unless a target's probability underflows
        probs = torch.softmax(logits := logits_of(hidden, weight, bias), 1, out=logits)
        if (chosen := probs.gather(1, gold)[:, 0]).min() > _MIN_PROBABILITY:
            return probs, -chosen.log()
    log_probs = log_softmax_(logits_of(hidden, weight, bias))
    nll = -log_probs.gather(1, gold)[:, 0]
    return log_probs.exp_(), nll


def _with_divergence(logits: Tensor, others: Tensor, gold: Tensor, kl_weight: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return p plus `kl_weight` times the gradient of KL(p, q) + KL(q, p) in p's logits, the NLL, and that sum."""
    log_p, log_q = log_softmax_(logits), log_softmax_(others)
    nll = -log_p.gather(1, gold)[:, 0]
    gap = log_p - log_q
    p, q = log_p.exp_(), log_q.exp_()
    reverse = -torch.linalg.vecdot(q, gap)
    forward = gap.mul_(p).sum(1)
    logit_gradient = p.mul_(1 + kl_weight * (1 - forward[:, None])).add_(gap.sub_(q), alpha=kl_weight)
    return logit_gradient, nll, forward + reverse


def _add_product(total: Tensor, left: Tensor, right: Tensor, first: bool) -> None:
    """Add `left @ right` to `total` in place, or overwrite `total` with it if `first`."""
    if total.dtype == left.dtype:
        total.addmm_(left, right, beta=0 if first else 1)
    elif first:
        total.copy_(left @ right)
    else:
        total.add_(left @ right)


def sample_tokens(counts: np.ndarray, certain: Tensor, samples: int) -> tuple[Tensor, Tensor] | None:
    """Choose the ids `certain`, and about `samples` others by priority sampling (Duffield et al. 2007).

    Returns:
        The chosen ids (C,) in order, and the log of each one's weight (C,), with which a sum over them is an unbiased
        estimate of that over all tokens. None if they would be a large part of the vocabulary.
    """
    sizes = torch.from_numpy((counts + 1.0) ** _SAMPLING_EXPONENT).index_fill(0, certain, torch.inf)
    count = rounded_up(int(sizes.isinf().sum()) + samples)
    if count > _MAX_SAMPLED_SHARE * len(sizes):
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
    """Estimate the loss and NLL of `cross_entropy` from the tokens `chosen`, which must include all targets.

    Label smoothing is estimated from the same tokens. Its exact term would raise a rare token's logit in every step,
    while only the few steps that sample the token lower it. Adam magnifies that drift until the model writes the token.
    """
    ids, log_weights = chosen
    table = F.embedding(ids, weight)
    biases = bias[ids]
    sampled_targets = torch.searchsorted(ids, targets)
    loss, nll, _ = cross_entropy(hidden, table, biases + log_weights, sampled_targets, weights)
    if smoothing:  # its term needs only each target's logit and the mean logit
        shares = log_weights.softmax(0)
        mean_row = (shares[:, None] * table).sum(0)
        gaps = (hidden * (F.embedding(sampled_targets, table) - mean_row)).sum(1) + bias[targets]
        loss = loss + smoothing * (weights * (gaps - (shares * biases).sum())).sum()
    return loss, nll

"""Muon for a network's matrices and AdamW for the rest, as one torch optimizer.

`torch.optim.Muon` takes matrices only, one at a time, and always works in bfloat16, which is thirty times slower
than float32 on a processor without it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from lit_seq.kernels.dispatch import fast_matmul, has_fast_bfloat16
from lit_seq.ranks import map_across_ranks

_STEPS = 5


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of each matrix in (count, rows, columns) towards 1."""
    if matrices.shape[1] > matrices.shape[2]:  # the Gram matrix of the shorter side is cheaper
        return orthogonalize(matrices.mT).mT.contiguous()
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-7)
    if x.dtype == torch.float32 and has_fast_bfloat16(x.device):
        x = x.bfloat16()
    is_wide = x.shape[2] >= 2 * x.shape[1] and x.element_size() >= 4
    return (gram_newton_schulz(x) if is_wide else newton_schulz(x)).to(matrices.dtype)


def newton_schulz(x: Tensor) -> Tensor:
    """Orthogonalise the normalised matrices `x` by the quintic Newton-Schulz iteration."""
    for _ in range(_STEPS):
        x = _polynomial(x @ x.mT) @ x
    return x


def gram_newton_schulz(x: Tensor) -> Tensor:
    """`newton_schulz` on the small Gram matrix alone, which is faster for a wide `x`. It diverges in bfloat16."""
    gram = x @ x.mT
    product = factor = _polynomial(gram)
    for _ in range(_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ x


def _polynomial(gram: Tensor) -> Tensor:
    """Return a I + b G + c G^2 for the Gram matrices G, with Muon's coefficients."""
    factor = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


class MuonWithAdamW(torch.optim.Optimizer):
    """Updates the groups marked `orthogonal` by Muon (Jordan et al. 2024), and the others by fused AdamW.

    Muon's update is scaled by 0.2 * sqrt(max(rows, columns)) (Liu et al. 2025), so that one rate suits both.

    Attributes:
        shares_work: Whether each rank orthogonalises only some of the matrices. All must have the same gradients.
    """

    shares_work = False

    def __init__(self, groups: list[dict[str, Any]], lr: float, momentum: float, betas: tuple[float, float]) -> None:
        defaults = {"lr": lr, "momentum": momentum, "betas": betas, "weight_decay": 0.0, "orthogonal": False}
        super().__init__(groups, defaults | {"fused": True})  # so that torch loads the step counts onto the device

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                with torch.no_grad(), fast_matmul(parameters[0].device):
                    (self._muon if group["orthogonal"] else self._adamw)(parameters, group)
        return loss

    def _state(self, parameters: list[Tensor], name: str, scalar: bool = False) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                zeros = parameter.new_zeros((), dtype=torch.float32) if scalar else torch.zeros_like(parameter)
                self.state[parameter][name] = zeros
        return [self.state[parameter][name] for parameter in parameters]

    def _muon(self, parameters: list[Any], group: dict[str, Any]) -> None:
        gradients = [parameter.grad for parameter in parameters]
        velocities = self._state(parameters, "velocity")
        torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
        nesterov = dict(zip(parameters, torch._foreach_lerp(gradients, velocities, group["momentum"]), strict=True))
        matrices = defaultdict(list)  # by shape
        for matrix in parameters:
            matrices[matrix.shape].append(matrix)
        stacks = [torch.stack([nesterov[matrix] for matrix in alike]) for alike in matrices.values()]
        orthogonal = map_across_ranks(orthogonalize, stacks) if self.shares_work else map(orthogonalize, stacks)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        for shape, updates in zip(matrices, orthogonal, strict=True):
            torch._foreach_add_(matrices[shape], updates.unbind(), alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)

    def _adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            self._state(parameters, "exp_avg"),
            self._state(parameters, "exp_avg_sq"),
            [],
            self._state(parameters, "step", scalar=True),
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )

"""Ways to tell a Transformer where each token stands."""

import torch
from torch import Tensor


def _angles(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    positions = torch.arange(start, start + length, device=like.device, dtype=dtype)
    rates = 10000 ** (-torch.arange(0, dim, 2, device=like.device, dtype=dtype) / dim)
    return positions[:, None] * rates  # (T, dim / 2)


def sinusoids(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return the signal (T, dim) of the positions from `start` on: sines in even columns, cosines in odd ones."""
    angles = _angles(start, length, dim, like)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype)


def rotations(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return the unit complex numbers (T, dim / 2) by which rotary positions (Su et al. 2021) turn a head."""
    angles = _angles(start, length, dim, like)
    if torch.compiler.is_compiling():  # which has no complex numbers
        return torch.stack([angles.cos(), angles.sin()], -1)
    return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of neighbouring features of `x` (..., T, dim) by its position's `turns` (T, dim / 2)."""
    pairs = x.to(torch.promote_types(x.dtype, torch.float32)).unflatten(-1, (-1, 2))
    if not turns.is_complex():
        (a, b), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)
    return torch.view_as_real(torch.view_as_complex(pairs) * turns).flatten(-2).to(x.dtype)

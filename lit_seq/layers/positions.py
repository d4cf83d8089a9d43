"""Ways to tell a Transformer where each token stands."""

import torch
from torch import Tensor

from lit_seq.kernels.attention import complex_rotate
from lit_seq.kernels.cross_entropy import precise


def _angles(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    dtype = torch.promote_types(like.dtype, torch.float32)
    positions = torch.arange(start, start + length, device=like.device, dtype=dtype)
    frequencies = 10000 ** (-torch.arange(0, dim, 2, device=like.device, dtype=dtype) / dim)
    return positions[:, None] * frequencies  # (T, dim / 2)


def sinusoids(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return the signal (T, dim) of the positions from `start` on: sines in even columns, cosines in odd ones."""
    angles = _angles(start, length, dim, like)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(like.dtype)


def rotations(start: int, length: int, dim: int, like: Tensor) -> Tensor:
    """Return the cosines and sines (T, dim / 2, 2) of rotary embeddings (Su et al. 2021), from position `start` on.

    They come as complex numbers (T, dim / 2), except under `torch.compile` and on MPS, which support those in part.
    """
    angles = _angles(start, length, dim, like)
    cos, sin = angles.cos(), angles.sin()
    real = torch.compiler.is_compiling() or like.device.type == "mps"
    return torch.stack([cos, sin], -1) if real else torch.complex(cos, sin)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Rotate each pair of neighbouring features of `x` (..., T, dim) by its position's angle in `rotation`."""
    pairs = precise(x).unflatten(-1, (-1, 2))
    if rotation.is_complex():
        rotated = complex_rotate(pairs, rotation)
    else:
        (a, b), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        rotated = torch.stack([a * cos - b * sin, a * sin + b * cos], -1)
    return rotated.flatten(-2).to(x.dtype)

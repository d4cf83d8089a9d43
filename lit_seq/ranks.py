"""Agreement among ranks on values that live on the host. With one process, each call is a no-op."""

import functools
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def _several() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


@functools.lru_cache(maxsize=1)
def _gloo_beside(world: Any) -> Any:
    return dist.new_group(backend="gloo")


def host_group() -> Any:
    """Return a process group for CPU tensors. Going through NCCL would make the host wait for the GPU."""
    return _gloo_beside(dist.group.WORLD) if _several() and dist.get_backend() != "gloo" else None


def sum_over_ranks(value: float) -> float:
    """Return the sum of every rank's `value`."""
    return _reduce(value, "SUM")


def max_over_ranks(value: float) -> float:
    """Return the largest of every rank's `value`."""
    return _reduce(value, "MAX")


def _reduce(value: float, operation: str) -> float:
    if not _several():
        return value
    total = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(total, getattr(dist.ReduceOp, operation), group=host_group())
    return total.item()


def gather(value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    if not _several():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, group=host_group())
    return values

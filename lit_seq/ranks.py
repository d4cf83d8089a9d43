"""Distributed collectives on Python numbers, objects and CPU tensors. In a single process they do not communicate."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


def world_size() -> int:
    """Return the number of ranks in this process's group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@functools.lru_cache(maxsize=1)
def _new_gloo_group(world: Any) -> Any:
    """Make a gloo group with the strategy's timeout, which `init_process_group` has put in the store."""
    return dist.new_group(backend="gloo", timeout=world.get_group_store().timeout)


def host_group() -> Any:
    """Return a process group for CPU tensors. Going through NCCL would make the host wait for the GPU."""
    return _new_gloo_group(dist.group.WORLD) if world_size() > 1 and dist.get_backend() != "gloo" else None


def gather(value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value, group=host_group())
    return values


def sum_over_ranks(value: T) -> T:
    """All-reduce a number by summing over the ranks, or a list of numbers element by element."""
    return _all_reduce(value, "SUM")


def max_over_ranks(value: float) -> float:
    """Return the largest of every rank's `value`."""
    return _all_reduce(value, "MAX")


def _all_reduce(value: Any, operation: str) -> Any:
    if world_size() == 1:
        return value
    total = torch.tensor(value, dtype=torch.float64, device="cpu")
    dist.all_reduce(total, getattr(dist.ReduceOp, operation), group=host_group())
    return total.tolist()


def map_across_ranks(
    function: Callable[[torch.Tensor], torch.Tensor], stacks: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Apply `function` to each stack (count, ...), with the items sharded over ranks that all hold the same stacks.

    The function must treat the items independently, and keep their shape. Every rank gets all the results.
    """
    flat = stacks[0].new_zeros(sum(stack.numel() for stack in stacks))
    results = list(map(torch.Tensor.view_as, flat.split([stack.numel() for stack in stacks]), stacks))
    offset = 0
    for stack, result in zip(stacks, results, strict=True):
        shard = slice((dist.get_rank() - offset) % world_size(), None, world_size())
        if len(stack[shard]):
            result[shard] = function(stack[shard])
        offset += len(stack)
    dist.all_reduce(flat, group=host_group())
    return results


class AsyncAllGather:
    """Gathers a few named numbers from all ranks in the background, during a pass of the model."""

    def __init__(self) -> None:
        self._local: dict[str, float] = {}
        self._gathered: dict[str, list[float]] = {}
        self._pending: tuple[Any, list[str], torch.Tensor] | None = None

    def put(self, **numbers: float) -> None:
        """Set this rank's numbers for the next `start`. All ranks must use the same names."""
        self._local |= numbers

    def start(self) -> None:
        """Start the collective without waiting for it, unless one is pending."""
        if world_size() > 1 and self._pending is None:
            names = sorted(self._local)
            table = torch.zeros(len(names), world_size(), dtype=torch.float64, device="cpu")
            table.numpy()[:, dist.get_rank()] = [self._local[name] for name in names]
            self._pending = dist.all_reduce(table, group=host_group(), async_op=True), names, table

    def finish(self) -> None:
        """Wait for the pending collective, if there is one."""
        if self._pending:
            work, names, table = self._pending
            self._pending = None
            work.wait()
            self._gathered = dict(zip(names, table.tolist(), strict=True))

    def get(self, name: str, local: float) -> list[float]:
        """Return each rank's number as last gathered, or 0 before the first time. A single process gets `local`."""
        return self._gathered.get(name, [0.0]) if world_size() > 1 else [local]

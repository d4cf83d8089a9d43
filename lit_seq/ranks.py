"""Agreement among ranks on values that live on the host. With one process, each call is a no-op."""

import atexit
import functools
import time
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

T = TypeVar("T")

_SECONDS_TO_LET_GO = 0.3


def world_size() -> int:
    """Return the number of ranks in this process's group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def _several() -> bool:
    return world_size() > 1


@functools.lru_cache(maxsize=1)
def _gloo_beside(world: Any) -> Any:
    """The strategy's timeout is read from the store, where `init_process_group` puts it for every backend."""
    return dist.new_group(backend="gloo", timeout=world.get_group_store().timeout)


def host_group() -> Any:
    """Return a process group for CPU tensors. Going through NCCL would make the host wait for the GPU."""
    return _gloo_beside(dist.group.WORLD) if _several() and dist.get_backend() != "gloo" else None


@functools.cache
def linger_at_exit() -> None:
    """Let gloo's threads drop the tensors of the last collective. If Python is ending by then, the process aborts."""
    atexit.register(time.sleep, _SECONDS_TO_LET_GO)


def sum_over_ranks(value: float) -> float:
    """Return the sum of every rank's `value`."""
    return _reduce(value, "SUM")


def sums_over_ranks(values: list[float]) -> list[float]:
    """Return the sums of several values, by one reduction."""
    return _reduce(values, "SUM")


def max_over_ranks(value: float) -> float:
    """Return the largest of every rank's `value`."""
    return _reduce(value, "MAX")


def _reduce(value: T, operation: str) -> T:
    if not _several():
        return value
    total = torch.tensor(value, dtype=torch.float64, device="cpu")
    dist.all_reduce(total, getattr(dist.ReduceOp, operation), group=host_group())
    return cast(T, total.tolist())


class Meeting:
    """An asynchronous all-gather of a few numbers. It starts before a pass of the model, and is read after it."""

    def __init__(self) -> None:
        self._own: dict[str, float] = {}
        self._heard: dict[str, list[float]] = {}
        self._under_way: tuple[Any, list[str], torch.Tensor] | None = None

    def tell(self, **numbers: float) -> None:
        """Give this rank's numbers for the coming exchange. All ranks must use the same names."""
        self._own |= numbers

    def start(self) -> None:
        """Send them, without waiting."""
        if _several() and self._under_way is None:
            names = sorted(self._own)
            table = torch.zeros(len(names), dist.get_world_size(), dtype=torch.float64, device="cpu")
            table.numpy()[:, dist.get_rank()] = [self._own[name] for name in names]
            self._under_way = dist.all_reduce(table, group=host_group(), async_op=True), names, table

    def finish(self) -> None:
        """Take in what the ranks have sent, if anything is under way."""
        if self._under_way:
            (work, names, table), self._under_way = self._under_way, None
            work.wait()
            self._heard = dict(zip(names, table.tolist(), strict=True))

    def heard(self, name: str, alone: float) -> list[float]:
        """Return each rank's number from the latest step, or 0 before the first. A single process uses `alone`."""
        return self._heard.get(name, [0.0]) if _several() else [alone]


def gather(value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    if not _several():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value, group=host_group())
    return values

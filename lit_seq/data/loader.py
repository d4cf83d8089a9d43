"""The iterable that Lightning draws batches from."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lit_seq.batch import Batch
from lit_seq.errors import require
from lit_seq.ranks import world_size


class Loader:
    """One rank's batches, as a pure function of the epoch and the batch's number.

    It is no `DataLoader`, because Lightning would shard and shuffle one of those again.

    Args:
        length: The batches in an epoch.
        epoch: Given an epoch's number, returns the function that makes its n-th batch.
        position: Tells the epoch and the batch at which an iteration starts. By default, the next epoch's first.
        pinned: Make each batch ahead of time, in pinned memory, for a GPU.
        ranks: The number of ranks among which the batches were shared out, if that matters.

    Attributes:
        epoch: As given, for a task that looks ahead.
    """

    def __init__(
        self,
        length: int,
        epoch: Callable[[int], Callable[[int], Batch]],
        position: Callable[[], tuple[int, int]] | None = None,
        pinned: bool = False,
        ranks: int | None = None,
    ) -> None:
        self._length, self.epoch, self._position, self._pinned = length, epoch, position, pinned
        self._ranks = ranks
        self._iterations = 0

    def __len__(self) -> int:
        return self._length

    def state_dict(self) -> dict[str, Any]:
        """Tell Lightning that this resumes. The position is the loop's own, so there is nothing more to save."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """See `state_dict`."""

    def __iter__(self) -> Iterator[Batch]:
        require(
            self._ranks != 1 or world_size() == 1,
            "This loader was made for one rank, so all ranks would get the same batches. "
            "Give the Trainer the DataModule itself: fit(model, data).",
        )
        # As a generator, this asks for the position at the first draw, when Lightning has restored it.
        epoch, start = self._position() if self._position else (self._iterations, 0)
        self._iterations += 1
        make, numbers = self.epoch(epoch), range(start, self._length)
        if not self._pinned:
            yield from map(make, numbers)
            return
        with ThreadPoolExecutor(1) as worker:
            ahead = None
            for number in numbers:
                ready, ahead = ahead, worker.submit(lambda n: make(n).pin_memory(), number)
                if ready:
                    yield ready.result()
            if ahead:
                yield ahead.result()

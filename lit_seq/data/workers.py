"""Spreading the blocks of a long pass over several cores."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from lit_seq.forking import ForkedPool, can_fork

Block = TypeVar("Block")
Result = TypeVar("Result")

_BLOCKS_BEFORE_WORKERS = 4  # a short pass is over before they would have started
_MOST_WORKERS = 16  # one process reads the files, and cannot feed more


def map_blocks(job: Callable[[Block, int], Result], blocks: Iterable[Block], cores: int) -> Iterator[Result]:
    """Yield `job(block, threads)` for each block in order, with only a few blocks in memory at a time.

    Workers are forked, so `job` may be any function. Where forking is unsafe, it is given the cores as threads.
    """
    blocks = iter(blocks)
    forks = cores > 1 and can_fork()
    for block in itertools.islice(blocks, _BLOCKS_BEFORE_WORKERS if forks else None):
        yield job(block, cores)
    if not (following := list(itertools.islice(blocks, 1))):
        return
    workers = min(cores, _MOST_WORKERS)
    with ForkedPool(job, workers) as pool:
        waiting: collections.deque[Future[Result]] = collections.deque()
        for block in itertools.chain(following, blocks):
            waiting.append(pool.call(block, 1))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

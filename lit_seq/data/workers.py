"""Spreading the blocks of a long pass over several cores."""

import collections
import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Block = TypeVar("Block")
Result = TypeVar("Result")

_BLOCKS_BEFORE_WORKERS = 4  # a short pass is over before they would have started
_MOST_WORKERS = 16  # one process reads the files, and cannot feed more
_job: Callable[[Any, int], Any]


def map_blocks(job: Callable[[Block, int], Result], blocks: Iterable[Block], cores: int) -> Iterator[Result]:
    """Yield `job(block, threads)` for each block in order, with only a few blocks in memory at a time.

    Workers are forked, so `job` may be any function. Where forking is unsafe, it is given the cores as threads.
    """
    blocks = iter(blocks)
    forks = cores > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon
    for block in itertools.islice(blocks, _BLOCKS_BEFORE_WORKERS if forks else None):
        yield job(block, cores)
    if not (following := list(itertools.islice(blocks, 1))):
        return
    workers = min(cores, _MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (job,)) as pool:
        waiting: collections.deque[Future[Result]] = collections.deque()
        for block in itertools.chain(following, blocks):
            waiting.append(pool.submit(_work, block))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _start(job: Callable[[Any, int], Any]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Do not outlive a killed run: a worker shares its lock on the cache."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _work(block: Any) -> Any:
    return _job(block, 1)

"""Searching two runs of batches side by side.

A step's products are too small to be shared well between cores, and Python keeps all but one idle between them. More
than two searches would mostly wait for Python's lock, and each holds a batch's memory.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(search: Callable[[Iterable[T]], R], batches: Sequence[T]) -> list[R]:
    """Return what `search` makes of the even and of the odd batches, each on half of torch's threads."""
    threads, autocast = torch.get_num_threads(), (torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu"))
    if threads < 2 or len(batches) < 2:
        with torch.inference_mode():
            return [search(batches)]
    abandoned = threading.Event()

    def work(first: int) -> R:
        torch.get_num_threads()  # a thread's first call takes up the setting of all, which the other one may change
        torch.set_num_threads((threads + first) // 2)
        try:
            with torch.inference_mode(), torch.autocast("cpu", *autocast):
                return search(itertools.takewhile(lambda _: not abandoned.is_set(), batches[first::2]))
        finally:
            torch.set_num_threads(threads)

    with ThreadPoolExecutor(2) as pool:
        try:
            return list(pool.map(work, range(2)))
        finally:
            abandoned.set()  # so that Ctrl-C waits for one batch only

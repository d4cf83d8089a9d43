"""Sharing a round's lines among processes.

A small model spends much of a round in Python, where threads do not help. A large one, or an export, is left to them.
"""

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, wait
from typing import Any

from lit_seq.forking import ForkedPool, can_fork
from lit_seq.serving.queueing import Searcher, search_here

_MOST_WEIGHTS = 4_000_000
_MOST_PROCESSES = 4
_FEWEST_LINES = 4  # for each process


@contextlib.contextmanager
def shared_search(models: Sequence[Any]) -> Iterator[Searcher]:
    """Fork the helpers for those `models` that gain by them, and give the function that searches with any of them."""
    if not (can_fork() and (small := list(filter(_is_small, models)))):
        yield search_here
        return
    import torch

    from lit_seq.seeds import ONE_AT_A_TIME

    if (threads := torch.get_num_threads()) == 1:
        yield search_here
        return
    processes = min(threads, _MOST_PROCESSES)

    def on_one_thread(number: int, lines: list[str], options: dict[str, Any]) -> list[Any]:
        torch.set_num_threads(1)  # with more, OpenMP would also hang in a forked process
        return search_here(small[number], lines, options)

    def search(model: Any, lines: list[str], options: dict[str, Any]) -> list[Any]:
        if model not in small or len(lines) < _FEWEST_LINES * processes:
            return search_here(model, lines, options)
        parts = _by_length(lines, processes)
        own, *others = [(small.index(model), [lines[row] for row in rows], options) for rows in parts]
        futures = []
        try:
            futures = [helpers.call(*job) for job in others]
            found = itertools.chain(on_one_thread(*own), *(future.result() for future in futures))
        except BrokenExecutor:  # a helper was killed
            return search_here(model, lines, options)
        finally:
            wait(futures)
            torch.set_num_threads(threads)
        by_row = dict(zip(itertools.chain(*parts), found, strict=True))
        return [by_row[row] for row in range(len(lines))]

    with ForkedPool(on_one_thread, processes - 1) as helpers:
        with ONE_AT_A_TIME:  # fork now, so that they hold neither a socket nor another thread's lock
            helpers.call(0, [], {}).exception()
        yield search


def _is_small(model: Any) -> bool:
    is_ours_on_cpu = hasattr(model, "parameters") and model.device.type == "cpu" and not model.bound.architecture
    return is_ours_on_cpu and sum(weight.numel() for weight in model.parameters()) <= _MOST_WEIGHTS


def _by_length(lines: list[str], count: int) -> list[list[int]]:
    """Part the rows, from the longest on, so that each part takes about as long. Long lines also take more steps."""
    rows = sorted(range(len(lines)), key=lambda row: -len(lines[row]))
    costs = list(itertools.accumulate(len(lines[row]) ** 2 for row in rows))
    ends = [bisect.bisect_left(costs, costs[-1] * part / count) + 1 for part in range(1, count)]
    return [rows[start:end] for start, end in itertools.pairwise([0, *ends, len(rows)]) if rows[start:end]]

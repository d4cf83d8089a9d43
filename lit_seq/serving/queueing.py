"""Decoding the lines of many requests together, and in turn."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lit_seq.serving.routes import Route

_LEAST_COST = 20  # characters, for a line however short
_ROUND_SECONDS = 0.25
_FIRST_ROUND, _LARGEST_ROUND = 500, 30_000  # characters
_PATIENCE = 0.2  # of a round's time

Searcher = Callable[[Any, list[str], dict[str, Any]], list[Any]]


def search_here(model: Any, lines: list[str], options: dict[str, Any]) -> list[Any]:
    """The plain `Searcher`."""
    return model.search(lines, **options)


class FullError(Exception):
    """Too much work is waiting."""


class Order(NamedTuple):
    """What lines must have in common to be decoded together."""

    route: Route
    alternatives: int
    confidence: bool


@dataclass(eq=False)
class _Job:
    order: Order
    lines: list[str]
    done: "asyncio.Future[list[Any]]"
    found: list[Any] = field(default_factory=list)


class WorkQueue:
    """Gives a model one round of lines at a time. Each waiting request has a line in it before any has two.

    Args:
        beam: The width of the search.
        most: The most characters that may be waiting.
        executor: Where the model runs. By default, on a thread of the event loop's.
        searcher: What is run there.
    """

    def __init__(
        self, beam: int, most: int, executor: Executor | None = None, searcher: Searcher = search_here
    ) -> None:
        self._beam, self._most, self._waiting = beam, most, 0
        self._executor, self._searcher = executor, searcher
        self._jobs: deque[_Job] = deque()
        self._arrived = asyncio.Event()
        self._sizes: dict[tuple[Any, bool], float] = {}  # the characters that a model gets through in a round

    async def search(self, order: Order, lines: list[str]) -> list[Any]:
        """Return what the model's `search` does. Once this is cancelled, no more of the lines are decoded."""
        if not lines:
            return []
        cost = sum(map(_cost, lines))
        if self._waiting and self._waiting + cost > self._most:
            raise FullError
        self._jobs.append(job := _Job(order, lines, asyncio.get_running_loop().create_future()))
        self._waiting += cost
        self._arrived.set()
        try:
            return await job.done
        finally:
            self._waiting -= cost
            if job in self._jobs:  # `remove` would take long to word its error, which describes the whole model
                self._jobs.remove(job)

    async def run(self) -> None:
        """Work until cancelled."""
        while True:
            await self._wait_for(1, None)
            shares, start = self._next_round(), time.perf_counter()
            await self._decode(shares)
            self._jobs.extend(job for job in shares if not job.done.done())
            # Clients that have just been answered are about to ask again, and a larger round costs hardly more.
            expected = len(self._jobs) + sum(job.done.done() for job in shares)
            if expected > 1 and all(job.done.done() for job in shares):
                await self._wait_for(expected, _PATIENCE * min(time.perf_counter() - start, _ROUND_SECONDS))

    async def _wait_for(self, jobs: int, seconds: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._jobs) < jobs:
                    self._arrived.clear()
                    await self._arrived.wait()

    def _next_round(self) -> dict[_Job, list[str]]:
        """Take the first job and others like it out of the queue, each with its next lines."""
        order, shares, size = self._jobs[0].order, dict[_Job, list[str]](), 0
        turns = deque(job for job in self._jobs if job.order == order)
        usual = self._sizes.get((order.route.model, order.confidence), _FIRST_ROUND)
        while turns:
            job = turns.popleft()
            if size >= (usual if job in shares else _LARGEST_ROUND):
                break
            share = shares.setdefault(job, [])
            share.append(job.lines[len(job.found) + len(share)])
            size += _cost(share[-1])
            if len(job.found) + len(share) < len(job.lines):
                turns.append(job)
        self._jobs = deque(job for job in self._jobs if job not in shares)
        return shares

    async def _decode(self, shares: dict[_Job, list[str]]) -> None:
        (model, direction, _), alternatives, confidence = next(iter(shares)).order
        lines, start = [line for share in shares.values() for line in share], time.perf_counter()
        nbest = min(alternatives + 1, self._beam) if alternatives else None
        options = direction.given() | {"beam": self._beam, "nbest": nbest, "confidence": confidence}
        try:
            loop = asyncio.get_running_loop()
            found = iter(await loop.run_in_executor(self._executor, self._searcher, model, lines, options))
        except Exception as error:
            for job, share in shares.items():  # one request's fault must not be another's
                if len(shares) > 1:
                    await self._decode({job: share})
                elif not job.done.done():
                    job.done.set_exception(error)
            return
        pace = sum(map(_cost, lines)) / (time.perf_counter() - start)
        self._sizes[model, confidence] = min(pace * _ROUND_SECONDS, _LARGEST_ROUND)
        for job, share in shares.items():
            job.found += [next(found) for _ in share]
            if len(job.found) == len(job.lines) and not job.done.done():
                job.done.set_result(job.found)


def _cost(line: str) -> int:
    return max(len(line), _LEAST_COST)

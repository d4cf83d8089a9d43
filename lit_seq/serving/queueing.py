"""Decoding the lines of many requests together, and in turn."""

import asyncio
import contextlib
import queue
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lit_seq.serving.routes import Route
from lit_seq.translation.text.spans import Range

_MAX_SENTENCES = 32  # in a line
_CONFIDENCE_COST = 10
_MIN_COST = 20  # characters, for a line however short
_ROUND_SECONDS = 0.25
_FIRST_ROUND, _LARGEST_ROUND = 500, 30_000  # characters
_SECONDS_BETWEEN_SIGNALS = 0.1  # one that another thread receives does not end a wait


class FullError(Exception):
    """Too much work is waiting."""


class Order(NamedTuple):
    """What lines must have in common to be decoded together."""

    route: Route
    alternatives: int
    confidence: bool

    def split(self, line: str) -> list[Range]:
        """Return the sentences of a line that would take longer than a round, and nothing for other lines."""
        return self.route.split(line, _MAX_SENTENCES // self.cost)

    @property
    def cost(self) -> int:
        """About how many times longer a line takes than in a plain order."""
        return _CONFIDENCE_COST if self.confidence else 1

    @property
    def kind(self) -> tuple[Any, ...]:
        """Equal for orders that are decoded at about the same speed."""
        return self.route.model, self.confidence, self.confidence and bool(self.alternatives)


@dataclass(eq=False)
class _Job:
    order: Order
    lines: list[str]
    found: list[Any] = field(default_factory=list)
    result: Future[list[Any]] = field(default_factory=Future)


class WorkQueue:
    """Takes requests on the event loop, and decodes them in rounds, on the threads that call `work`.

    Each waiting request has a line in a round before any has two.

    Args:
        max_waiting: The most characters that may be waiting.
        options: Those of every search, with its `beam`.
    """

    def __init__(self, max_waiting: int, **options: Any) -> None:
        self._max_waiting = max_waiting
        self._options = options
        self._waiting = 0
        self._arrivals = queue.SimpleQueue[_Job]()
        self._jobs: list[_Job] = []
        self._choosing = threading.Lock()
        self._round_sizes: dict[tuple[Any, ...], float] = {}  # in characters, by `Order.kind`

    async def search(self, order: Order, lines: list[str]) -> list[Any]:
        """Return what the model's `search` does. Once this is cancelled, no more of the lines are decoded."""
        if not lines:
            return []
        cost = sum(map(_cost, lines))
        if self._waiting and self._waiting + cost > self._max_waiting:
            raise FullError
        self._waiting += cost
        self._arrivals.put(job := _Job(order, lines))
        try:
            return await asyncio.wrap_future(job.result)
        finally:
            self._waiting -= cost

    def work(self) -> None:
        """Decode one round, or wait a moment for a request."""
        with self._choosing:
            with contextlib.suppress(queue.Empty):
                while True:
                    self._jobs.append(self._arrivals.get(block=not self._jobs, timeout=_SECONDS_BETWEEN_SIGNALS))
            self._jobs = [job for job in self._jobs if not job.result.cancelled()]
            shares = self._next_round() if self._jobs else {}
            self._jobs = [job for job in self._jobs if job not in shares]
        if shares:
            self._decode(shares)
        for job in shares:
            if not job.result.done():
                self._arrivals.put(job)

    def _next_round(self) -> dict[_Job, list[str]]:
        """Return the first job and others like it, each with its next lines."""
        order = self._jobs[0].order
        turns = deque(job for job in self._jobs if job.order == order)
        usual_size = self._round_sizes.get(order.kind, _FIRST_ROUND / order.cost)
        shares: dict[_Job, list[str]] = {}
        size = 0
        while turns and size < (usual_size if turns[0] in shares else _LARGEST_ROUND):
            job = turns.popleft()
            share = shares.setdefault(job, [])
            share.append(job.lines[len(job.found) + len(share)])
            size += _cost(share[-1])
            if len(job.found) + len(share) < len(job.lines):
                turns.append(job)
        return shares

    def _decode(self, shares: dict[_Job, list[str]]) -> None:
        route, alternatives, confidence = order = next(iter(shares)).order
        lines = [line for share in shares.values() for line in share]
        nbest = min(alternatives + 1, self._options["beam"]) if alternatives else None
        start = time.perf_counter()
        try:
            found = iter(
                route.model.search(lines, nbest=nbest, confidence=confidence, **self._options, **route.options)
            )
        except Exception as error:
            for job, share in shares.items():  # one request's fault must not be another's
                if len(shares) > 1:
                    self._decode({job: share})
                elif job.result.set_running_or_notify_cancel():
                    job.result.set_exception(error)
            return
        pace = sum(map(_cost, lines)) / (time.perf_counter() - start)
        self._round_sizes[order.kind] = min(pace * _ROUND_SECONDS, _LARGEST_ROUND)
        for job, share in shares.items():
            job.found += [next(found) for _ in share]
            if len(job.found) == len(job.lines) and job.result.set_running_or_notify_cancel():
                job.result.set_result(job.found)


def _cost(line: str) -> int:
    return max(len(line), _MIN_COST)

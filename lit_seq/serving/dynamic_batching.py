"""Dynamic batching: the lines of concurrent requests are decoded together, in round-robin order."""

import asyncio
import contextlib
import queue
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lit_seq.serving.model_routing import Route
from lit_seq.translation.text.spans import Range

_MAX_SENTENCES = 32  # in a line
_CONFIDENCE_COST = 10
_MIN_COST = 20  # the minimum number of characters charged per line
_ROUND_SECONDS = 0.25
_FIRST_ROUND = 500  # characters
_MAX_ROUND = 30_000  # characters
_SECONDS_BETWEEN_SIGNALS = 0.1  # a signal that another thread receives does not interrupt a wait, so poll


class FullError(Exception):
    """The server is at capacity. The client gets HTTP 429."""


class DecodingOptions(NamedTuple):
    """A request's route and decoding options. Only lines for which these are equal are batched together."""

    route: Route
    alternatives: int
    confidence: bool

    def split(self, line: str) -> list[Range]:
        """Return the sentence spans of a line that would take longer than one round to decode, or else []."""
        return self.route.split(line, _MAX_SENTENCES // self.cost)

    @property
    def cost(self) -> int:
        """The approximate decoding time of a line, relative to a request without confidence scores."""
        return _CONFIDENCE_COST if self.confidence else 1

    @property
    def kind(self) -> tuple[Any, ...]:
        """A key that is equal for options that decode at about the same speed."""
        return self.route.model, self.confidence, self.confidence and bool(self.alternatives)


@dataclass(eq=False)
class _Job:
    decoding: DecodingOptions
    lines: list[str]
    decoded: list[Any] = field(default_factory=list)
    result: Future[list[Any]] = field(default_factory=Future)


class WorkQueue:
    """Accepts requests on the event loop, and decodes them in rounds (batches) on the threads that call `work`.

    Rounds are filled round-robin: each waiting request gets one line in before any gets a second.

    Args:
        max_waiting: The maximum total number of characters in unanswered requests.
        options: The keyword arguments for every call of a model's `search`. They must include `beam`.
    """

    def __init__(self, max_waiting: int, **options: Any) -> None:
        self._max_waiting = max_waiting
        self._options = options
        self._waiting = 0
        self._arrivals = queue.SimpleQueue[_Job]()
        self._jobs: list[_Job] = []
        self._choosing = threading.Lock()
        self._round_sizes: dict[tuple[Any, ...], float] = {}  # in characters, by `DecodingOptions.kind`

    async def search(self, decoding: DecodingOptions, lines: list[str]) -> list[Any]:
        """Queue `lines` and return their search results. If cancelled, the remaining lines are not decoded."""
        if not lines:
            return []
        cost = sum(map(_cost, lines))
        if self._waiting and self._waiting + cost > self._max_waiting:
            raise FullError
        self._waiting += cost
        self._arrivals.put(job := _Job(decoding, lines))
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
        """Choose the next round: the first job and those with the same `DecodingOptions`, each with its next lines."""
        decoding = self._jobs[0].decoding
        turns = deque(job for job in self._jobs if job.decoding == decoding)
        usual_size = self._round_sizes.get(decoding.kind, _FIRST_ROUND / decoding.cost)
        shares: dict[_Job, list[str]] = {}
        size = 0
        while turns and size < (usual_size if turns[0] in shares else _MAX_ROUND):
            job = turns.popleft()
            share = shares.setdefault(job, [])
            share.append(job.lines[len(job.decoded) + len(share)])
            size += _cost(share[-1])
            if len(job.decoded) + len(share) < len(job.lines):
                turns.append(job)
        return shares

    def _decode(self, shares: dict[_Job, list[str]]) -> None:
        route, alternatives, confidence = decoding = next(iter(shares)).decoding
        lines = [line for share in shares.values() for line in share]
        nbest = min(alternatives + 1, self._options["beam"]) if alternatives else None
        start = time.perf_counter()
        try:
            results = route.model.search(lines, nbest=nbest, confidence=confidence, **self._options, **route.options)
            remaining = iter(results)
        except Exception as error:
            for job, share in shares.items():  # retry each job alone, so that one bad request fails no other
                if len(shares) > 1:
                    self._decode({job: share})
                elif job.result.set_running_or_notify_cancel():
                    job.result.set_exception(error)
            return
        characters_per_second = sum(map(_cost, lines)) / (time.perf_counter() - start)
        self._round_sizes[decoding.kind] = min(characters_per_second * _ROUND_SECONDS, _MAX_ROUND)
        for job, share in shares.items():
            job.decoded += [next(remaining) for _ in share]
            if len(job.decoded) == len(job.lines) and job.result.set_running_or_notify_cancel():
                job.result.set_result(job.decoded)


def _cost(line: str) -> int:
    return max(len(line), _MIN_COST)

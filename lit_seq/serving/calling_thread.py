"""An executor without a thread of its own."""

import queue
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

_SECONDS_BETWEEN_SIGNALS = 0.1  # one that another thread receives does not end a wait


class CallingThread(Executor):
    """Runs what other threads submit on the thread that calls `work_during`.

    torch gives each thread that computes its own team of OpenMP threads. Once those outnumber the cores, they sleep
    between operations, which halves a small model's speed. So a model is best run by the thread that loaded it.
    """

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]]()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        self._jobs.put((future := Future[Any](), lambda: function(*arguments, **options)))
        return future

    def work_during(self, other: Callable[[], None]) -> None:
        """Start `other` on a new thread, and work until it returns or raises."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(other)
            while not running.done():
                try:
                    future, job = self._jobs.get(timeout=_SECONDS_BETWEEN_SIGNALS)
                except queue.Empty:
                    continue
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(job())
                    except Exception as error:
                        future.set_exception(error)
        running.result()

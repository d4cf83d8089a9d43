"""Pools of forked processes. They inherit their job, so it may be any function, with all that it refers to."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

_job: Callable[..., Any]


def can_fork() -> bool:
    """Whether that is safe and allowed here."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


class ForkedPool(ProcessPoolExecutor):
    """Workers for one job. They start with its first call, and end with this process at the latest."""

    def __init__(self, job: Callable[..., Any], workers: int) -> None:
        super().__init__(workers, multiprocessing.get_context("fork"), _start, (job,))

    def call(self, *arguments: Any) -> Future[Any]:
        """Have a worker call the job."""
        return self.submit(_work, *arguments)


def _start(job: Callable[..., Any]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Do not outlive a killed run: a worker shares its locks."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _work(*arguments: Any) -> Any:
    return _job(*arguments)

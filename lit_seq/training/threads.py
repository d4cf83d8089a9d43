"""Training on as many threads as there are free cores."""

import math
import os
import time
from typing import Any, NamedTuple

import joblib
import psutil
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

_SECONDS_BETWEEN_CHECKS = 1.0
_TOLERATED_LOAD = 0.4  # of one core. Up to this outside load, a thread on that core still speeds up the step


class Usage(NamedTuple):
    """Cumulative seconds of wall time, of CPU time on this process's allowed cores, and of its own CPU time."""

    clock: float
    busy: float
    own: float
    cores: int

    @classmethod
    def now(cls) -> "Usage":
        """Read the current totals. Niced processes yield the CPU, so they count only if this one is niced too."""
        times = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
        ours = [times[core] for core in allowed if core < len(times)] or times
        counts_nice = hasattr(ours[0], "nice") and psutil.Process().nice() > 0  # Windows has no such time
        busy = sum(core.user + core.system + (core.nice if counts_nice else 0) for core in ours)
        return cls(time.monotonic(), busy, time.process_time(), len(ours))


def free_cores(before: Usage, after: Usage) -> int:
    """Return the number of cores that other programs left free between two readings, at least 1."""
    others = (after.busy - before.busy - (after.own - before.own)) / (after.clock - before.clock)
    return max(1, math.floor(after.cores - others + _TOLERATED_LOAD))


class Threads(Callback):
    """Lowers torch's thread count while other programs use cores, and keeps it within a container's CPU quota.

    The threads synchronise hundreds of times in a step. If one has to wait for a core, all the others wait for it, and
    the step takes longer than on one thread fewer. Sums are rounded differently on another number of threads, so
    this does nothing if `OMP_NUM_THREADS` or `MKL_NUM_THREADS` is set, or the Trainer is `deterministic`.
    Several ranks on one machine keep the equal shares that their launcher has given them.
    """

    _original_threads: int | None = None  # torch's thread count before the run; None while this callback is inactive

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys() or torch.are_deterministic_algorithms_enabled():
            return
        if task.device.type == "cpu" and trainer.num_devices == 1:
            self._original_threads = torch.get_num_threads()
            self._usage = Usage.now()
            self._max_threads = min(self._original_threads, joblib.cpu_count())  # respects CPU affinity and quota
            _set_threads(self._max_threads)

    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, *_: Any) -> None:
        if self._original_threads and time.monotonic() - self._usage.clock >= _SECONDS_BETWEEN_CHECKS:
            before, self._usage = self._usage, Usage.now()
            _set_threads(min(self._max_threads, free_cores(before, self._usage)))

    def teardown(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        if self._original_threads:
            _set_threads(self._original_threads)
            self._original_threads = None

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self.teardown(trainer, task, "fit")


def _set_threads(threads: int) -> None:
    if threads != torch.get_num_threads():  # setting it drops the kernels that oneDNN has compiled
        torch.set_num_threads(threads)

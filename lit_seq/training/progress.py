"""Progress measured against the whole budget. Lightning's bars measure an epoch, and write to standard output."""

import math
import time
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_seq.batch import Batch
from lit_seq.errors import is_watched, say
from lit_seq.training.budget import budget_of
from lit_seq.training.loop import callbacks_of
from lit_seq.training.run_folder import RunFolder

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_SECONDS_BETWEEN_BARS = 0.5
_SECONDS_BETWEEN_LINES = 20


class Progress(ProgressBar):
    """Shows the step, the loss, tokens per second and the time left, and a line for each validation."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, task: "Task") -> None:
        self._budget = budget_of(trainer)
        self._shown_at = self._started = time.monotonic()
        self._tokens_at_start = task.tokens_seen
        self._spent_at_start: float | None = None
        self._seconds = math.inf  # up to the latest step, as the budget's share is: a validation must not skew the pace
        if self._enabled and is_watched():
            self._bar = tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", leave=False)

    def on_train_batch_end(self, trainer: Trainer, task: "Task", outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self._spent_at_start is None:
            self._spent_at_start = self._budget.spent
        self._seconds = time.monotonic() - self._started or math.inf  # Windows' clock ticks only every 16 ms
        wait = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_BARS
        if self._enabled and time.monotonic() - self._shown_at >= wait:
            self._show(trainer, task, [])

    def on_validation_end(self, trainer: Trainer, task: "Task") -> None:
        if self._enabled and trainer.state.fn == "fit" and not trainer.sanity_checking:
            monitor = next((run.monitor for run in callbacks_of(trainer, RunFolder)), None)
            self._show(trainer, task, [f"val_{name}" for name in task.shown_scores(monitor)])

    def _show(self, trainer: Trainer, task: "Task", scores: list[str]) -> None:
        self._shown_at = time.monotonic()
        metrics, seconds, spent = trainer.callback_metrics, self._seconds, min(self._budget.spent, 1)
        pace = (spent - (self._spent_at_start or 0)) / seconds
        parts = [
            f"step {trainer.global_step:,}",
            f"loss {float(metrics.get('train_loss', 'nan')):.3f}",
            f"{(task.tokens_seen - self._tokens_at_start) / seconds:,.0f} {task.counts}/s",
            f"{tqdm.format_interval((1 - spent) / pace) if pace > 0 else '?'} left",
            *(f"{name} {float(metrics[name]):.4g}" for name in scores if name in metrics),
        ]
        if scores or self._bar is None:
            say(f"{spent:4.0%}  {'  '.join(parts)}")
        else:
            self._bar.n = spent
            self._bar.set_description_str("  ".join(parts))

    def on_train_end(self, trainer: Trainer, task: "Task") -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, trainer: Trainer, task: "Task", exception: BaseException) -> None:
        self.on_train_end(trainer, task)

"""Stopping cleanly on SIGTERM, SIGHUP and Ctrl-C."""

import atexit
import functools
import signal
import threading
import time
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lit_seq.batch import Batch
from lit_seq.errors import in_notebook, say
from lit_seq.ranks import max_over_ranks
from lit_seq.training.lightning_internals import on_signal
from lit_seq.training.loop import callbacks_of, ends_step, starts_step
from lit_seq.training.run_folder import RunFolder

if TYPE_CHECKING:
    from lit_seq.tasks.task import Task

_SECONDS_OF_ONE_CTRL_C = 1.0  # a launcher passes on the Ctrl-C that the terminal has already sent to every rank


class Interruptions(Callback):
    """On a signal to any rank, all ranks finish their step, save `last.ckpt` and exit with 128 plus its number.

    Lightning's own handler exits with status 0, may save in the middle of a step, and hangs when only one rank gets
    the signal. In a notebook, an interruption just ends `fit`. A second Ctrl-C stops at once, without saving.
    """

    def __init__(self) -> None:
        self._received, self._received_at = 0, 0.0

    def note(self, number: int, frame: Any = None) -> None:
        """Handle a signal by leaving it for the end of the step."""
        if not self._received:
            self._received_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _SECONDS_OF_ONE_CTRL_C:
            raise KeyboardInterrupt
        self._received = max(self._received, number)

    def forget(self) -> None:
        """Drop any signal that was noted."""
        self._received = 0

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        on_signal(trainer, self.note if stage == "fit" else _exit)
        if trainer.world_size > 1:
            linger_at_exit()

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self.note)
            signal.signal(signal.SIGTERM, self.note)
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # unlike under nohup
                signal.signal(signal.SIGHUP, self.note)

    def on_before_backward(self, trainer: Trainer, task: "Task", loss: Any) -> None:
        task.meeting.tell(signal=self._received)

    def _agreed(self, task: "Task") -> int:
        """Return the signal that all ranks know of. One that comes after a step's forward pass waits for the next."""
        return int(max(task.meeting.heard("signal", alone=self._received)))

    def on_train_batch_end(self, trainer: Trainer, task: "Task", outputs: Any, batch: Batch, batch_idx: int) -> None:
        if in_notebook() and ends_step(trainer, batch_idx) and self._agreed(task) == signal.SIGINT:
            say(f"Interrupted at step {trainer.global_step:,}. The model is usable, and another fit goes on from it.")
            trainer.should_stop = True

    def on_train_batch_start(self, trainer: Trainer, task: "Task", batch: Batch, batch_idx: int) -> None:
        number = self._agreed(task) if starts_step(trainer, batch_idx) else 0
        if _ends_program(number):
            say(f"Stopped by {signal.Signals(number).name} at step {trainer.global_step:,}. {_save(trainer)}")
            _exit(number)

    def teardown(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        """Obey a signal that came in the last step, so that the program does not go on to other work."""
        number = int(max_over_ranks(self._received))
        self.forget()
        if _ends_program(number):
            _exit(number)

    def on_exception(self, trainer: Trainer, task: LightningModule, exception: BaseException) -> None:
        self.forget()


def _ends_program(number: int) -> bool:
    return bool(number) and not (number == signal.SIGINT and in_notebook())


def _save(trainer: Trainer) -> str:
    """Write `last.ckpt` beside the run's other checkpoints, and say how to go on."""
    for folder in callbacks_of(trainer, RunFolder):
        folder.save_last(trainer)
        return f"Saved {folder.folder / 'last.ckpt'}. To go on, run the same command with --ckpt_path last."
    for saver in callbacks_of(trainer, ModelCheckpoint):
        trainer.save_checkpoint(file := f"{saver.dirpath}/last.ckpt")
        return f"Saved {file}. To go on, give it to fit as ckpt_path."
    return "Nothing is saved, since checkpointing is off."


def _exit(number: int, frame: Any = None) -> None:
    raise SystemExit(128 + number)


@functools.cache
def linger_at_exit() -> None:
    """Let gloo's threads drop the tensors of the last collective. If Python is ending by then, the process aborts."""
    atexit.register(time.sleep, 0.3)

"""Stopping cleanly on SIGTERM and Ctrl-C."""

import signal
import threading
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lit_seq.callbacks.run_folder import RunFolder
from lit_seq.messages import in_notebook, say
from lit_seq.ranks import max_over_ranks


class Interruptions(Callback):
    """On a signal to any rank, all ranks finish their step, save `last.ckpt` and exit with 128 plus its number.

    Lightning's own handler exits with status 0, may save in the middle of a step, and hangs when only one rank gets
    the signal. In a notebook, an interruption just ends `fit`. A second Ctrl-C stops at once, without saving.
    """

    def __init__(self) -> None:
        self._received = 0
        self._handlers: dict[signal.Signals, Any] = {}

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self._received = 0
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        self._several = trainer.world_size > 1

    def _note(self, number: int, frame: Any) -> None:
        # A launcher passes on the Ctrl-C that the terminal has already sent to every rank.
        if number == self._received == signal.SIGINT and not self._several:
            raise KeyboardInterrupt
        self._received = number

    def on_train_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and in_notebook() and max_over_ranks(self._received) == signal.SIGINT:
            say(f"Interrupted at step {trainer.global_step:,}. The model is usable, and another fit goes on from it.")
            trainer.should_stop = True
            self._received = 0

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        """Here the last step's validation and logging are done, and no gradient is pending."""
        if batch_idx % trainer.accumulate_grad_batches:
            return
        number = int(max_over_ranks(self._received))
        if not number or (number == signal.SIGINT and in_notebook()):
            return
        saver, saved = trainer.checkpoint_callback, "Nothing is saved, since checkpointing is off."
        folder = saver.folder if isinstance(saver, RunFolder) else isinstance(saver, ModelCheckpoint) and saver.dirpath
        if folder:
            trainer.save_checkpoint(file := Path(folder) / "last.ckpt")
            saved = f"Saved {file}. To go on, run the same command with --ckpt_path last."
        say(f"Stopped by {signal.Signals(number).name} at step {trainer.global_step:,}. {saved}")
        raise SystemExit(128 + number)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def on_exception(self, trainer: Trainer, task: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, task)

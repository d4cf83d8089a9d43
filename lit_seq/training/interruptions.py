"""Stopping cleanly on SIGTERM, SIGHUP and Ctrl-C, in the ranks and in a process that has forked them."""

import atexit
import contextlib
import functools
import re
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lit_seq.errors import RunError, UserError, in_notebook, say
from lit_seq.ranks import max_over_ranks
from lit_seq.training.loop import Trainable, callbacks_of, ends_step, starts_step
from lit_seq.training.run_folder import RunFolder

ForkLauncher = _MultiProcessingLauncher  # starts the ranks of `ddp_notebook` and `ddp_spawn`

_SECONDS_OF_ONE_CTRL_C = 1.0  # a launcher passes on the Ctrl-C that the terminal has already sent to every rank
_OUR_ERROR = re.compile(r"^lit_seq\.errors\.(UserError|RunError): (.*)", re.MULTILINE)


class Interruptions(Callback):
    """On a signal to any rank, all ranks finish their step, save `last.ckpt` and exit with 128 plus its number.

    Lightning's own handler exits with status 0, may save in the middle of a step, and hangs when only one rank gets
    the signal. In a notebook, an interruption just ends `fit`. A second Ctrl-C stops at once, without saving.
    """

    received = 0  # the number of the signal that is pending on this rank, or 0

    def handle(self, number: int, frame: Any = None) -> None:
        """Record a signal, to be handled at the end of the step. A second Ctrl-C raises at once."""
        if not self.received:
            self._received_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _SECONDS_OF_ONE_CTRL_C:
            raise KeyboardInterrupt
        self.received = max(self.received, number)

    def setup(self, trainer: Trainer, task: Trainable, stage: str) -> None:
        # Lightning installs this for SIGTERM well before training, and restores the old handlers afterwards.
        trainer._signal_connector._sigterm_notifier_fn = self.handle if stage == "fit" else _exit  # type: ignore
        if trainer.world_size > 1:
            _linger_at_exit()

    def on_train_start(self, trainer: Trainer, task: Trainable) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self.handle)
            signal.signal(signal.SIGTERM, self.handle)
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # unlike under nohup
                signal.signal(signal.SIGHUP, self.handle)

    def on_before_backward(self, trainer: Trainer, task: Trainable, loss: Any) -> None:
        task.step_gather.put(signal=self.received)

    def _shared_signal(self, task: Trainable) -> int:
        """Return the all-gathered signal number, or 0. With several ranks, one after the forward pass waits a step."""
        return int(max(task.step_gather.get("signal", local=self.received)))

    def on_train_batch_end(self, trainer: Trainer, task: Trainable, outputs: Any, batch: Any, batch_idx: int) -> None:
        if in_notebook() and ends_step(trainer, batch_idx) and self._shared_signal(task) == signal.SIGINT:
            say(f"Interrupted at step {trainer.global_step:,}. The model is usable, and another fit goes on from it.")
            trainer.should_stop = True

    def on_train_batch_start(self, trainer: Trainer, task: Trainable, batch: Any, batch_idx: int) -> None:
        if starts_step(trainer, batch_idx) and _ends_program(number := self._shared_signal(task)):
            say(f"Stopped by {signal.Signals(number).name} at step {trainer.global_step:,}. {_save(trainer)}")
            _exit(number)

    def teardown(self, trainer: Trainer, task: Trainable, stage: str) -> None:
        """Exit on a signal that came during the last step, so that the program does not go on to other work."""
        number = int(max_over_ranks(self.received))
        self.received = 0
        if _ends_program(number):
            _exit(number)

    def on_exception(self, trainer: Trainer, task: Trainable, exception: BaseException) -> None:
        self.received = 0


def _ends_program(number: int) -> bool:
    return bool(number) and not (number == signal.SIGINT and in_notebook())


def _save(trainer: Trainer) -> str:
    """Write `last.ckpt` beside the run's other checkpoints, and return a message that says how to resume."""
    for run in callbacks_of(trainer, RunFolder):
        run.save_last(trainer)
        return f"Saved {run.folder / 'last.ckpt'}. To go on, run the same command with --ckpt_path last."
    for saver in callbacks_of(trainer, ModelCheckpoint):
        trainer.save_checkpoint(file := f"{saver.dirpath}/last.ckpt")
        return f"Saved {file}. To go on, give it to fit as ckpt_path."
    return "Nothing is saved, since checkpointing is off."


def _exit(number: int, frame: Any = None) -> None:
    raise SystemExit(128 + number)


@functools.cache
def _linger_at_exit() -> None:
    """Sleep at exit, so that gloo's threads can free the last collective's tensors. Otherwise the process aborts."""
    atexit.register(time.sleep, 0.3)


class _LauncherPatch:
    """Patches `ForkLauncher.launch` for as long as this object lives. Other packages' models are not affected.

    Lightning calls no hook in the process that starts the ranks and waits for them, and on Ctrl-C it kills them before
    they can hand their weights back.
    """

    def __init__(self) -> None:
        original = ForkLauncher.launch
        ForkLauncher.launch = functools.partialmethod(_launch, original)  # type: ignore
        weakref.finalize(self, setattr, ForkLauncher, "launch", original)

    def __reduce__(self) -> tuple[Any, ...]:
        return launcher_patch, ()


_patches: "weakref.WeakSet[_LauncherPatch]" = weakref.WeakSet()


def launcher_patch() -> object:
    """Return the singleton `_LauncherPatch`, which each task keeps alive as its `_launcher_patch`."""
    _patches.add(patch := next(iter(_patches), None) or _LauncherPatch())
    return patch


def _launch(launcher: ForkLauncher, original: Callable, function: Callable, *args: Any, **kwargs: Any) -> Any:
    """Launch a task's ranks, and re-raise their errors and signal exits in the parent process."""
    trainer = kwargs.get("trainer")
    if trainer is None or not hasattr(trainer.lightning_module, "_launcher_patch"):
        return original(launcher, function, *args, **kwargs)
    if launcher.is_interactive_compatible:
        function = functools.partial(_on_one_thread, function)
    in_cell = in_notebook() and trainer.state.fn == "fit" and threading.current_thread() is threading.main_thread()
    try:
        with _interruptions_passed_on(launcher, trainer) if in_cell else contextlib.nullcontext():
            return original(launcher, function, *args, **kwargs)
    except ProcessRaisedException as error:
        if errors := _OUR_ERROR.findall(str(error)):
            name, message = errors[-1]
            raise (UserError if name == "UserError" else RunError)(message) from None
        raise
    except ProcessExitedException as error:
        if error.exit_code > 128:
            raise SystemExit(error.exit_code) from None
        raise


def _on_one_thread(function: Callable, *args: Any, **kwargs: Any) -> Any:
    torch.set_num_threads(1)  # once the parent has computed anything, OpenMP hangs in a forked child
    return function(*args, **kwargs)


@contextlib.contextmanager
def _interruptions_passed_on(launcher: ForkLauncher, trainer: Trainer) -> Iterator[None]:
    """Forward a notebook's SIGINT to the ranks, so that they stop cleanly and send their weights back."""
    if not callbacks_of(trainer, Interruptions):
        trainer.callbacks.append(Interruptions())  # type: ignore[attr-defined]
    interruptions = callbacks_of(trainer, Interruptions)[0]

    def pass_on(number: int, frame: Any) -> None:
        """Record the signal and forward it. The forked ranks inherit this handler, but have no child processes."""
        interruptions.handle(number)
        launcher.kill(number)

    launcher.procs = []
    previous = signal.signal(signal.SIGINT, pass_on)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        for process in launcher.procs:
            process.kill()
        interruptions.received = 0

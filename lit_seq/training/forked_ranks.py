"""The parent's side of `ddp_notebook` and `ddp_spawn`.

Lightning calls no hook in the process that starts the ranks and waits for them, so its launcher is wrapped. The
wrapper does nothing for the models of other packages.
"""

import contextlib
import functools
import re
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher as Launcher
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lit_seq.errors import RunError, UserError
from lit_seq.messages import in_notebook
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.loop import callbacks_of

_OUR_ERROR = re.compile(r"^lit_seq\.errors\.(UserError|RunError): (.*)", re.MULTILINE)


def watch_over_ranks_of(kind: type) -> None:
    """Make the launcher look after the ranks that it starts for a model of this kind."""
    plain = Launcher.launch

    @functools.wraps(plain)
    def launch(self: Launcher, function: Callable, *args: Any, trainer: Trainer | None = None, **kwargs: Any) -> Any:
        if trainer is None or not isinstance(trainer.lightning_module, kind):
            return plain(self, function, *args, trainer=trainer, **kwargs)
        if self.is_interactive_compatible:
            function = functools.partial(_on_one_thread, function)
        with _errors_of_ranks(), _interruptions_passed_on(self, trainer):
            return plain(self, function, *args, trainer=trainer, **kwargs)

    Launcher.launch = launch  # type: ignore[method-assign]


def _on_one_thread(function: Callable, *args: Any, **kwargs: Any) -> Any:
    torch.set_num_threads(1)  # once the parent has computed anything, OpenMP hangs in a forked child
    return function(*args, **kwargs)


@contextlib.contextmanager
def _errors_of_ranks() -> Iterator[None]:
    """Raise our errors, and exit after a signal, as one process would."""
    try:
        yield
    except ProcessRaisedException as error:
        if found := _OUR_ERROR.findall(str(error)):
            name, message = found[-1]
            raise (UserError if name == "UserError" else RunError)(message) from None
        raise
    except ProcessExitedException as error:
        if error.exit_code > 128:
            raise SystemExit(error.exit_code) from None
        raise


@contextlib.contextmanager
def _interruptions_passed_on(launcher: Launcher, trainer: Trainer) -> Iterator[None]:
    """Let an interrupted notebook wait for the ranks to hand their weights back."""
    if not (in_notebook() and trainer.state.fn == "fit" and threading.current_thread() is threading.main_thread()):
        yield
        return
    if not callbacks_of(trainer, Interruptions):
        trainer.callbacks.append(Interruptions())  # type: ignore[attr-defined]
    interruptions = callbacks_of(trainer, Interruptions)[0]

    def pass_on(number: int, frame: Any) -> None:
        """The ranks inherit this handler, with no processes to pass on to."""
        interruptions.note(number)
        launcher.kill(number)

    launcher.procs, before = [], signal.signal(signal.SIGINT, pass_on)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        launcher.kill(signal.SIGKILL)
        interruptions.forget()

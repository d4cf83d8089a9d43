"""The parent's side of `ddp_notebook` and `ddp_spawn`.

Lightning calls no hook in the process that starts the ranks and waits for them, and on Ctrl-C it kills them before
they can hand their weights back. So its launcher is wrapped for as long as a task exists. The wrapper does nothing for
the models of other packages.
"""

import contextlib
import functools
import re
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lit_seq.errors import RunError, UserError, in_notebook
from lit_seq.training.interruptions import Interruptions
from lit_seq.training.lightning_internals import ForkLauncher
from lit_seq.training.loop import callbacks_of

_OUR_ERROR = re.compile(r"^lit_seq\.errors\.(UserError|RunError): (.*)", re.MULTILINE)


class _LauncherPatch:
    """Keeps the launcher wrapped while anything holds this."""

    def __init__(self) -> None:
        plain = ForkLauncher.launch

        @functools.wraps(plain)
        def launch(launcher: ForkLauncher, function: Callable, *args: Any, trainer: Any = None, **kwargs: Any) -> Any:
            if trainer is None or not hasattr(trainer.lightning_module, "_launcher_patch"):
                return plain(launcher, function, *args, trainer=trainer, **kwargs)
            if launcher.is_interactive_compatible:
                function = functools.partial(_on_one_thread, function)
            with _errors_of_ranks(), _interruptions_passed_on(launcher, trainer):
                return plain(launcher, function, *args, trainer=trainer, **kwargs)

        ForkLauncher.launch = launch  # type: ignore[method-assign,assignment]
        weakref.finalize(self, setattr, ForkLauncher, "launch", plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return launcher_patch, ()


_patches: "weakref.WeakSet[_LauncherPatch]" = weakref.WeakSet()


def launcher_patch() -> object:
    """Return the one patch, which each task holds as its `_launcher_patch`."""
    _patches.add(patch := next(iter(_patches), None) or _LauncherPatch())
    return patch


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
def _interruptions_passed_on(launcher: ForkLauncher, trainer: Trainer) -> Iterator[None]:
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
        for process in launcher.procs:
            process.kill()
        interruptions.forget()

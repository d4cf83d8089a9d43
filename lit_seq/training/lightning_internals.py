"""All that lit_seq needs of Lightning's private names and loops. No other file touches them.

Each use has a test in `tests/training/test_lightning_internals.py`, which fails when Lightning changes it.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer, WeightAveraging
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher, _SubprocessScriptLauncher
from lightning.pytorch.tuner.lr_finder import _LRCallback
from torch.optim.swa_utils import AveragedModel

ForkLauncher = _MultiProcessingLauncher
"""Starts the ranks of `ddp_notebook` and `ddp_spawn`."""
ScriptLauncher = _SubprocessScriptLauncher
"""Starts the ranks of `ddp`, by running the command again."""


def attached_trainer(module: LightningModule) -> Trainer | None:
    """Return the module's Trainer. The public property raises if there is none."""
    return module._trainer


def has_saved_hyperparameters(module: LightningModule) -> bool:
    """Whether a module has called `save_hyperparameters`."""
    return hasattr(module, "_hparams_name")


def on_signal(trainer: Trainer, handler: Callable[..., None]) -> None:
    """Have Lightning install `handler` for SIGTERM. It does so well before training, and restores the old one after."""
    trainer._signal_connector._sigterm_notifier_fn = handler  # type: ignore[method-assign]


def unpickle_first(trainer: Trainer, *objects: object) -> None:
    """Have each rank of `ddp_spawn` unpickle `objects` before the model. It gets that through the launcher."""
    if launcher := trainer.strategy.launcher:
        launcher.__dict__ = {"lit_seq": objects} | vars(launcher)


def skip_broadcasts(trainer: Trainer) -> None:
    """Stop Lightning's own two in each step: of SIGTERM, and of `max_time`. A task's `meeting` carries both."""
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = _nothing  # type: ignore[method-assign]
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer):
            timer._interval = ""  # neither each step nor each epoch


def _nothing() -> None:
    pass


def is_tuning(trainer: Trainer) -> bool:
    """Whether the learning rate finder is at work. It takes all other callbacks away, and expects to diverge."""
    return any(isinstance(each, _LRCallback) for each in trainer.callbacks)  # type: ignore[attr-defined]


# The budget


def allowed_seconds(trainer: Trainer) -> float | None:
    """Return `max_time`, which the Trainer keeps only inside a callback."""
    durations = (each._duration for each in trainer.callbacks if isinstance(each, Timer))  # type: ignore[attr-defined]
    return next((seconds for seconds in durations if seconds is not None), None)


def set_max_steps(trainer: Trainer, steps: int) -> None:
    """Give the Trainer a budget in steps."""
    trainer.fit_loop.epoch_loop.max_steps = steps


def lift_max_epochs(trainer: Trainer) -> None:
    """Let the Trainer run for any number of epochs."""
    trainer.fit_loop.max_epochs = -1


def seconds_between_validations(trainer: Trainer) -> float | None:
    """Return `val_check_interval`, if it is a time."""
    return trainer._val_check_time_interval  # type: ignore[attr-defined]


def validate_after_this_batch(trainer: Trainer, due: bool) -> None:
    """Decide in Lightning's place whether validation follows the batch that has just ended."""
    if seconds_between_validations(trainer) is None:
        trainer.val_check_batch = 1 if due else sys.maxsize
    else:
        trainer._last_val_time = -math.inf if due else math.inf  # type: ignore[attr-defined]


# The position in a run


def batches_begun(trainer: Trainer) -> int:
    """Return how many of this epoch's training batches have been started."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batches_done(trainer: Trainer) -> int:
    """Return how many of this epoch's training batches have been trained on."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.processed  # type: ignore[attr-defined]


def log_at_global_step(trainer: Trainer) -> None:
    """Make loggers count optimizer steps. Their own count drifts when a run is resumed."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


def saved_position(checkpoint: dict[str, Any]) -> tuple[int, int]:
    """Return the epoch in which a checkpoint was saved, and how many of its batches were done."""
    loop = checkpoint["loops"]["fit_loop"]
    started = loop["epoch_progress"]["total"]["started"]
    return max(started - 1, 0), loop["epoch_loop.batch_progress"]["current"]["processed"]


def move_saved_position(checkpoint: dict[str, Any], epoch: int, batches: int, undone: int) -> None:
    """Rewrite the saved loop as one that has done `batches` of `epoch`, less the last `undone`, and any validation."""
    loop = checkpoint["loops"]["fit_loop"]
    training, validation = loop["epoch_loop.batch_progress"], loop["epoch_loop.val_loop.batch_progress"]
    training.update(
        total=dict.fromkeys(training["total"], max(training["total"]["processed"] - undone, 0)),
        current=dict.fromkeys(training["current"], batches - undone),
        is_last_batch=False,
    )
    begun = epoch + (batches > undone)
    for counts in loop["epoch_progress"].values():
        counts.update(ready=begun, started=begun, processed=epoch, completed=epoch)
    validation.update({name: dict.fromkeys(validation[name], 0) for name in ("total", "current")}, is_last_batch=False)


class OpenWeightAveraging(WeightAveraging):
    """`WeightAveraging`, with its state open to subclasses."""

    @property
    def averaged(self) -> AveragedModel | None:
        """The copy of the model that holds the average, during `fit`."""
        return self._average_model

    @property
    def has_updated(self) -> bool:
        """Whether any step has gone into the average."""
        return self._latest_update_step > 0

    def forget(self, step: int) -> None:
        """Drop the average. The next one starts after `step`."""
        self._average_model, self._latest_update_step = None, step

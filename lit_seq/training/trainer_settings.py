"""Choosing a Trainer's precision and ranks, and refusing settings that Lightning accepts and then fails on."""

import datetime
import multiprocessing
import re
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer, strategies
from lightning.pytorch.callbacks import BatchSizeFinder
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from lit_seq.errors import require
from lit_seq.kernels.dispatch import has_fast_bfloat16
from lit_seq.part import NonNegative, Positive, check_setting
from lit_seq.training.loop import Trainable, batch_interval, callbacks_of, max_time_seconds
from lit_seq.training.run_folder import RunFolder

ScriptLauncher = _SubprocessScriptLauncher  # starts the ranks of `ddp`, by running the command again
_UNITS = {"days": "d|days?", "hours": "h|hours?|hrs?", "minutes": "m|minutes?|mins?", "seconds": "s|seconds?|secs?"}
_DURATION = re.compile("".join(rf"(?:(?P<{unit}>\d{{1,8}}(?:\.\d+)?)(?:{marks}))?" for unit, marks in _UNITS.items()))


def as_duration(flag: str, value: Any) -> Any:
    """Parse `90s`, `30m` or `1h30m` to a timedelta. Lightning's `DD:HH:MM:SS` and non-strings pass unchanged."""
    if not isinstance(value, str) or re.fullmatch(r"\d+(:\d\d){3}", value.strip()):
        return value
    match = _DURATION.fullmatch(value.replace(" ", "").lower())
    amounts = {unit: float(amount) for unit, amount in match.groupdict().items() if amount} if match else {}
    require(amounts, f"{flag} {value} is no time. Give one such as 90s, 30m, 2h, 1h30m or 1d, or DD:HH:MM:SS.")
    return datetime.timedelta(**amounts)


def fastest_precision(task: Trainable, *devices: torch.device, forks: bool = False) -> str:
    """Return `bf16-mixed` if all the devices have it and the model gains by it, and otherwise `32-true`.

    If this process later `forks` its ranks, a child process queries the devices, since a query initialises CUDA.
    """
    if not (task.gains_from_bfloat16 and task.network.runs_in_bfloat16):
        return "32-true"
    if forks:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            has_bfloat16 = pool.map(has_fast_bfloat16, devices)
    else:
        has_bfloat16 = list(map(has_fast_bfloat16, devices))
    return "bf16-mixed" if all(has_bfloat16) else "32-true"


def saved_precision(checkpoint: dict[str, Any]) -> str:
    """Return the precision in which a checkpoint's run was trained, or `32-true` if it holds no run."""
    return _saved_layout(checkpoint).get("precision", "32-true")


def saved_ranks(checkpoint: dict[str, Any]) -> int:
    """Return the number of ranks on which a checkpoint's run was trained, or 0 if it holds no run."""
    return _saved_layout(checkpoint).get("the number of ranks", 0)


def _saved_layout(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.get("callbacks", {}).get("ExactResume", {}).get("layout", {})


def unpickle_first(trainer: Trainer, *objects: object) -> None:
    """Have each rank of `ddp_spawn` unpickle `objects` before the model, by putting them first in the launcher."""
    if launcher := trainer.strategy.launcher:
        launcher.__dict__ = {"lit_seq": objects} | vars(launcher)


def check_strategy(strategy: strategies.Strategy | str) -> None:
    """Refuse a strategy, or the name of one, that shards the model."""
    is_name = isinstance(strategy, str) and strategy in strategies.StrategyRegistry
    kind = strategies.StrategyRegistry[strategy]["strategy"] if is_name else type(strategy)
    for name in ("FSDPStrategy", "DeepSpeedStrategy", "ModelParallelStrategy", "XLAStrategy"):
        require(
            not issubclass(kind, getattr(strategies, name)),
            f"{name} is not supported: a step needs each rank to hold the whole gradient. Use strategy ddp.",
        )


def check_trainer(trainer: Trainer, scores: Sequence[str]) -> None:
    """Raise a `UserError` unless `trainer` can fit a task whose validation gives `scores`."""
    check_strategy(trainer.strategy)
    require(
        trainer.precision != "16-true",
        "Precision 16-true is not supported: sums of losses overflow in it. Use bf16-mixed or 16-mixed.",
    )
    require(
        not callbacks_of(trainer, BatchSizeFinder),
        "Tuner.scale_batch_size (BatchSizeFinder) is not supported: the largest batch that fits is seldom the best. "
        "Set the DataModule's batch_tokens or batch_size.",
    )
    seconds = max_time_seconds(trainer)
    require(
        trainer.max_steps != 0 and trainer.max_epochs != 0 and (seconds is None or seconds > 0),
        "The budget is zero. Raise --trainer.max_steps, max_epochs or max_time.",
    )
    for name in ("accumulate_grad_batches", "limit_train_batches", "val_check_interval", "check_val_every_n_epoch"):
        check_setting(name, getattr(trainer, name, None), Positive[float] | None)
    for name in ("gradient_clip_val", "log_every_n_steps"):
        check_setting(name, getattr(trainer, name), NonNegative[float] | None)
    require(
        not isinstance(batch_interval(trainer), int) or trainer.check_val_every_n_epoch in (1, None),
        "Give either val_check_interval as a number of batches, or check_val_every_n_epoch.",
    )
    names = [f"val_{name}" for name in scores]
    for run in callbacks_of(trainer, RunFolder):  # Lightning's own callbacks may watch anything that is logged
        require(run.monitor in (None, *names), f"monitor must be one of {', '.join(names)}, but is {run.monitor!r}.")

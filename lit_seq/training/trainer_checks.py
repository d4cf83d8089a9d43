"""Refusing the Trainer's settings that Lightning accepts, and then fails on or misreads."""

from collections.abc import Sequence

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BatchSizeFinder
from lightning.pytorch.strategies import (
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    Strategy,
    StrategyRegistry,
    XLAStrategy,
)

from lit_seq.errors import require, require_choice, require_not_negative, require_positive
from lit_seq.training.budget import batch_interval
from lit_seq.training.lightning_internals import allowed_seconds
from lit_seq.training.loop import callbacks_of
from lit_seq.training.run_folder import RunFolder


def check_trainer(trainer: Trainer, scores: Sequence[str]) -> None:
    """Raise a `UserError` unless `trainer` can fit a task whose validation gives `scores`."""
    _refuse_unsupported(trainer)
    seconds = allowed_seconds(trainer)
    require(
        trainer.max_steps != 0 and trainer.max_epochs != 0 and (seconds is None or seconds > 0),
        "The budget is zero. Raise --trainer.max_steps, max_epochs or max_time.",
    )
    interval = batch_interval(trainer)
    require_positive(
        accumulate_grad_batches=trainer.accumulate_grad_batches,
        limit_train_batches=trainer.limit_train_batches,
        val_check_interval=interval,
        check_val_every_n_epoch=trainer.check_val_every_n_epoch,
    )
    require_not_negative(
        gradient_clip_val=trainer.gradient_clip_val,
        log_every_n_steps=trainer.log_every_n_steps,  # type: ignore[attr-defined]
    )
    require(
        not isinstance(interval, int) or trainer.check_val_every_n_epoch in (1, None),
        "Give either val_check_interval as a number of batches, or check_val_every_n_epoch.",
    )
    for folder in callbacks_of(trainer, RunFolder):  # Lightning's own callbacks may watch anything that is logged
        if folder.monitor:
            require_choice("monitor", folder.monitor, *(f"val_{name}" for name in scores))


def check_strategy(strategy: Strategy | str) -> None:
    """Refuse a strategy, or the name of one, that shards the model."""
    is_name = isinstance(strategy, str) and strategy in StrategyRegistry
    given = StrategyRegistry[strategy]["strategy"] if is_name else type(strategy)
    for kind in (FSDPStrategy, DeepSpeedStrategy, ModelParallelStrategy, XLAStrategy):
        require(
            not issubclass(given, kind),
            f"{kind.__name__} is not supported: a step needs each rank to hold the whole gradient. Use strategy ddp.",
        )


def _refuse_unsupported(trainer: Trainer) -> None:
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

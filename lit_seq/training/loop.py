"""What several callbacks ask of a Trainer."""

from typing import TypeVar

from lightning.pytorch import Callback, Trainer

from lit_seq.training.lightning_internals import batches_begun

C = TypeVar("C", bound=Callback)


def callbacks_of(trainer: Trainer, kind: type[C]) -> list[C]:
    """Return the Trainer's callbacks of one kind."""
    return [each for each in trainer.callbacks if isinstance(each, kind)]  # type: ignore[attr-defined]


def starts_step(trainer: Trainer, batch_index: int) -> bool:
    """Whether a batch is its step's first. Before it, validation and logging are done and no gradient is pending."""
    return batch_index % trainer.accumulate_grad_batches == 0


def ends_step(trainer: Trainer, batch_index: int) -> bool:
    """Whether the optimizer steps after this batch."""
    return starts_step(trainer, batch_index + 1) or batch_index + 1 == trainer.num_training_batches


def in_last_batch_of_step(trainer: Trainer) -> bool:
    """Whether the optimizer steps after the batch that is being trained on."""
    return ends_step(trainer, batches_begun(trainer) - 1)


def epochs_before_step(trainer: Trainer, batch_index: int) -> float:
    """Return the epochs, as a fraction, that came before the step to which a batch belongs."""
    first = batch_index - batch_index % trainer.accumulate_grad_batches
    return trainer.current_epoch + first / trainer.num_training_batches

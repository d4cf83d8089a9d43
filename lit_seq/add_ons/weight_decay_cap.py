"""Fitting the weight decay to the size of the corpus."""

from typing import Any

from lit_seq.errors import require, require_positive
from lit_seq.tasks.add_on import AddOn


class WeightDecayCap(AddOn):
    """Lowers the weight decay where it would erase what the model learns from a line before it meets that line again.

    Weights shrink to 1/e in `1 / (lr * weight_decay)` steps, so the decay that suits a corpus is too strong for one
    of five times the tokens.

    Args:
        passes: At the peak rate, that shrinking takes at least this many passes over the training text.
    """

    def __init__(self, passes: float = 4.0) -> None:
        super().__init__()
        require_positive(passes=passes)
        self.passes = passes

    def start_run(self, task: Any) -> None:
        require(hasattr(task.data, "batch_tokens"), "WeightDecayCap needs a DataModule that has batch_tokens.")

    def start_epoch(self, task: Any) -> None:
        data, trainer = task.data, task.trainer
        steps = len(data.train_stores[-1].ids) / (
            data.batch_tokens * trainer.world_size * trainer.accumulate_grad_batches
        )
        for group in trainer.optimizers[0].param_groups:
            group["weight_decay"] = min(group["weight_decay"], 1 / (task.optimizer.lr * self.passes * steps))

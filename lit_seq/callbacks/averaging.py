"""A moving average of the weights."""

import warnings
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from lit_seq.errors import require_fraction


class MovingAverage(WeightAveraging):
    """Validates and saves an exponential moving average of the weights, while training the weights themselves.

    After `fit`, the model holds the average.

    Args:
        decay: The share of the average that is kept at each step. Early steps keep less, so the start is forgotten.
    """

    def __init__(self, decay: float = 0.995) -> None:
        require_fraction(decay=decay)
        super().__init__(use_buffers=False, multi_avg_fn=_WarmedUp(decay))

    def setup(self, trainer: Trainer, task: Any, stage: str) -> None:
        self._average_model, self._latest_update_step = None, trainer.global_step
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*configure_model")  # it warns of sharded models, which ours are not
            super().setup(trainer, task, stage)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        """Outside `fit`, leave the average in the model. Lightning would test the raw weights."""
        if self._average_model is not None:
            super().on_load_checkpoint(trainer, task, checkpoint)

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        """Wait until `last.ckpt` has the raw weights, from which a longer run would go on."""

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        if self._latest_update_step:
            super().on_train_end(trainer, task)
        self._average_model = None


class _WarmedUp:
    def __init__(self, decay: float) -> None:
        self.decay = decay

    @torch.no_grad()
    def __call__(self, averages: list[Tensor], weights: list[Tensor], count: Tensor) -> None:
        torch._foreach_lerp_(averages, weights, 1 - min(self.decay, (1 + int(count)) / (10 + int(count))))

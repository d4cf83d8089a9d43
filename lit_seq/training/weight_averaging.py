"""Weight averaging (EMA and ASGD). The average is validated and saved, while the raw weights are trained."""

import math
import warnings
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from lit_seq.errors import say
from lit_seq.part import Fraction, NonNegative, checked


class Averaged(WeightAveraging):
    """Lightning's averaging, made to resume exactly. After `fit`, the model holds the average."""

    def __init__(self) -> None:
        super().__init__(use_buffers=False)

    def weight_of_latest(self, count: int) -> float:
        """Return the weight of the latest step in the average, when `count` steps have come before."""
        raise NotImplementedError

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, task: LightningModule, *_: Any, **__: Any) -> None:
        """Update the average. torch's `update_parameters` would make the host wait for a GPU three times."""
        average = self._average_model
        if average is None or trainer.global_step <= self._latest_update_step:
            return
        if self.should_update(step_idx=trainer.global_step - 1):
            count = int(average.n_averaged)
            weight = self.weight_of_latest(count) if count else 1.0
            torch._foreach_lerp_(list(average.parameters()), list(task.parameters()), weight)
            for copied, buffer in zip(average.module.buffers(), task.buffers(), strict=True):
                copied.copy_(buffer)
            average.n_averaged += 1
            self._latest_update_step = trainer.global_step

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        self._average_model = None
        self._latest_update_step = trainer.global_step
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*configure_model")  # it warns of sharded models, which ours are not
            super().setup(trainer, task, stage)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        """Move the averaged copy to the model's device and dtype, which were set after the copy was made."""
        if self._average_model is not None:
            self._average_model.cpu().module.to(task.device).to(task.dtype)  # the count stays on the host

    def on_load_checkpoint(self, trainer: Trainer, task: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Outside `fit`, leave the average in the model. Lightning would test the raw weights."""
        if self._average_model is not None:
            super().on_load_checkpoint(trainer, task, checkpoint)

    def on_validation_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        """Keep the average in the model until the task has finished its own scores."""

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_validation_epoch_end(trainer, task)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        """Defer copying the average to `on_fit_end`, so that `last.ckpt` gets the raw weights for resuming."""

    def on_fit_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self._latest_update_step > 0:
            super().on_train_end(trainer, task)
        self._average_model = None


@checked
class MovingAverage(Averaged):
    """An exponential moving average of the weights.

    Args:
        decay: The EMA decay per step. It is lower in early steps, so that the initial weights are soon forgotten.
    """

    def __init__(self, decay: Fraction = 0.995) -> None:
        super().__init__()
        self.decay = decay

    def weight_of_latest(self, count: int) -> float:
        return 1 - min(self.decay, (1 + count) / (10 + count))


@checked
class AveragedSGD(Averaged):
    """The plain mean of all weights since validation stopped improving: the NT-ASGD of Merity et al. (2018).

    Args:
        patience: Averaging starts when the validation loss exceeds the best one from over this many validations ago.

    Attributes:
        start: The number of steps before averaging started, or None until it starts.
    """

    def __init__(self, patience: NonNegative[int] = 5) -> None:
        super().__init__()
        self.patience = patience
        self.start: int | None = None
        self._losses: list[float] = []

    def weight_of_latest(self, count: int) -> float:
        return 1.0 if self.start is None else 1 / (count - self.start + 1)

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        self.start = None
        self._losses = []
        super().setup(trainer, task, stage)

    def stalls(self, loss: float) -> bool:
        """Record a validation loss, and return whether averaging is due."""
        self._losses.append(loss)
        return loss > min(self._losses[: -self.patience - 1], default=math.inf)

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        super().on_validation_end(trainer, task)
        if self._average_model is None or self.start is not None or trainer.sanity_checking:
            return
        if self.stalls(float(trainer.callback_metrics["val_loss"])):
            self.start = int(self._average_model.n_averaged)
            say(f"Averaging   the weights from step {trainer.global_step:,} on")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"start": self.start, "losses": list(self._losses)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.start = state_dict["start"]
        self._losses = state_dict["losses"]

"""From a batch's summed loss to an optimizer step on the mean over all ranks' tokens."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lit_seq.batch import Batch
from lit_seq.errors import RunError, require, require_kind
from lit_seq.kernels.matmul import fast_matmul
from lit_seq.optim.optimizers import Optimizer
from lit_seq.ranks import sum_over_ranks
from lit_seq.training.gradient_norms import GradientNorms
from lit_seq.training.loop import callbacks_of

_LOSS_DIVISOR = 1024  # keeps a summed loss within float16; a power of two, so that it changes no digit
_STEPS_BETWEEN_LOOKS = 50
_SMALLEST_SCALE = 2**-14


class Learner(LightningModule, ABC):
    """The training half of a `Task`.

    Attributes:
        network: The hidden layers.
        tokens_seen: The tokens trained on so far, over all ranks.
    """

    network: nn.Module

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__()
        require_kind("optimizer", optimizer, Optimizer)
        self.optimizer = optimizer
        self.tokens_seen = self._pending_tokens = 0

    @abstractmethod
    def summed_loss(self, batch: Batch) -> tuple[Tensor, int]:
        """Return the batch's loss as a sum, and the number of its terms. A step divides by those of all ranks."""

    def on_fit_start(self) -> None:
        self.train()  # Lightning would go on in whatever mode it finds
        self._pending_tokens = 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        require(any(each.requires_grad for each in self.parameters()), "All the weights are frozen: nothing can learn.")
        # A fused optimizer takes over the unscaling of float16 gradients, so they could not be clipped.
        return self.optimizer.build(self, self.network, fused=self._scaler is None)

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    @property
    def _divisor(self) -> int:
        return _LOSS_DIVISOR if self._scaler or self.dtype == torch.float16 else 1

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        with fast_matmul():
            loss, terms = self.summed_loss(batch)
        self._pending_tokens += terms
        if terms:
            self.log("train_loss", loss.detach() / terms, prog_bar=True, batch_size=1)
        return loss / self._divisor

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with fast_matmul():
            super().backward(loss, *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Turn Lightning's mean over ranks and batches into the mean over all their tokens."""
        tokens, self._pending_tokens = int(sum_over_ranks(self._pending_tokens)), 0
        self.tokens_seen += tokens
        batches = self.trainer.world_size * self.trainer.accumulate_grad_batches
        torch._foreach_mul_(self._gradients(), self._divisor * batches / max(tokens, 1))

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters() if parameter.grad is not None]

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip as the Trainer says, or else as the optimizer does. Lightning's own refuses fused optimizers."""
        limit = self.optimizer.clip if gradient_clip_val is None else gradient_clip_val
        norm = nn.utils.get_total_norm(self._gradients(), self.optimizer.norm_type, foreach=True)
        self.log("gradient_norm", norm, batch_size=1)
        for callback in callbacks_of(self.trainer, GradientNorms):
            callback.log_norms(self)
        # All ranks hold the same gradient, so they stop together. A GPU is not made to wait at every step.
        if self.device.type == "cpu" or self.global_step % _STEPS_BETWEEN_LOOKS == 0:
            # In float16, the scaler skips a step that overflows, and halves its scale.
            finite = self._scaler.get_scale() > _SMALLEST_SCALE if self._scaler else norm.isfinite()
            if not finite:
                raise self._diverged(self.global_step + 1)
        if limit and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), limit)
        elif limit and not (self.device.type == "cpu" and norm <= limit):
            nn.utils.clip_grads_with_norm_(self.parameters(), limit, norm, foreach=True)

    def is_finite(self) -> bool:
        """Whether all the weights are still numbers."""
        return all(parameter.isfinite().all() for parameter in self.parameters())

    def _diverged(self, step: int) -> RunError:
        return RunError(
            f"The loss is not finite at step {step:,}. The checkpoints saved so far are untouched. "
            f"Lower --model.optimizer.lr (now {self.optimizer.lr:g}){', or train in bf16-mixed' * bool(self._scaler)}."
        )

"""Regularisers: R-Drop, L1 and L2 penalties, and caps that fit dropout and weight decay to the size of the corpus."""

import math
from typing import Any

import torch
from torch import Tensor

from lit_seq.errors import require
from lit_seq.part import NonNegative, Positive
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task


def _target_tokens(task: Task) -> int:
    """Return the number of target tokens in the training corpus."""
    return len(task.data.train_stores[-1].ids)


class Consistency(AddOn):
    """R-Drop (Liang et al. 2021): adds the symmetric KL divergence between two passes with different dropout masks.

    Args:
        weight: The KL weight, which is the paper's alpha.
        start: The epoch at which the KL penalty begins. Before the model starts to overfit, it only costs time.
        both: Backpropagate through both passes, as the paper does. By symmetry, the gradient through one pass has
            the same mean, and it costs about two thirds as much.
        most_tokens: Turn R-Drop off for a corpus of more target tokens than this, which the network cannot overfit.
    """

    needs_dropout = True

    def __init__(
        self,
        weight: NonNegative[float] = 2.0,
        start: NonNegative[float] = 8,
        both: bool = False,
        most_tokens: Positive[int] | None = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.start = start
        self.both = both
        self.most_tokens = most_tokens

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        is_large = self.most_tokens and _target_tokens(step.task) > self.most_tokens
        if is_large or step.passes < self.start or not self.weight:
            return None
        pack = step.packing.pack

        def paired_loss(hidden: Tensor, fixed: Tensor) -> Tensor:
            loss, divergence = step.task.head.paired_loss(
                pack(hidden), pack(step.batch.targets), weights, step.task.label_smoothing, pack(fixed), self.weight / 2
            )
            step.logs["divergence"] = (weights * divergence).sum() / max(step.batch.tokens, 1)
            return loss

        with torch.set_grad_enabled(self.both):
            second_pass = step.rerun(full_dropout=False).hidden
        loss = paired_loss(step.output.hidden, second_pass)
        return (loss + paired_loss(second_pass, step.output.hidden)) / 2 if self.both else loss


class WeightPenalty(AddOn):
    """Adds the L1 and L2 penalties of the matrices and embeddings to the mean loss.

    Args:
        l1: The coefficient of the L1 penalty, the sum of the weights' absolute values.
        l2: The coefficient of the L2 penalty, the sum of the weights' squares.
    """

    name = "weight_penalty"

    def __init__(self, l1: NonNegative[float] = 0.0, l2: NonNegative[float] = 0.0) -> None:
        super().__init__()
        self.l1 = l1
        self.l2 = l2

    def penalty(self, step: Step) -> Tensor:
        matrices = [weight for weight in step.task.parameters() if weight.ndim > 1 and weight.requires_grad]
        norms = [self.l1 * matrix.abs().sum() + self.l2 * matrix.square().sum() for matrix in matrices]
        return step.batch.tokens * torch.stack(norms).sum()


class DropoutCap(AddOn):
    """Lowers the dropout on a corpus that is too large for the network to memorise.

    Args:
        tokens: Above this many target tokens, dropout is scaled by the square root of `tokens` over the corpus's size.
    """

    def __init__(self, tokens: Positive[int] = 130_000) -> None:
        super().__init__()
        self.tokens = tokens

    def start_run(self, task: Task) -> None:
        task.dropout_scale = min(1.0, math.sqrt(self.tokens / _target_tokens(task)))


class WeightDecayCap(AddOn):
    """Caps the weight decay on a large corpus, so that its timescale spans at least a few epochs.

    Weights shrink to 1/e in `1 / (lr * weight_decay)` steps, so the decay that suits a corpus is too strong for one
    of five times the tokens.

    Args:
        passes: The minimum timescale of weight decay, `1 / (lr * weight_decay)` steps at the peak rate, in epochs.
    """

    def __init__(self, passes: Positive[float] = 4.0) -> None:
        super().__init__()
        self.passes = passes

    def start_run(self, task: Task) -> None:
        require(hasattr(task.data, "batch_tokens"), "WeightDecayCap needs a DataModule that has batch_tokens.")

    def start_epoch(self, task: Any) -> None:
        step_tokens = task.data.batch_tokens * task.trainer.world_size * task.trainer.accumulate_grad_batches
        epoch_steps = _target_tokens(task) / step_tokens
        for group in task.trainer.optimizers[0].param_groups:
            group["weight_decay"] = min(group["weight_decay"], 1 / (task.optimizer.lr * self.passes * epoch_steps))

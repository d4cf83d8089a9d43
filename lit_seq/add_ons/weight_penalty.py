"""Penalties on the size of the weights."""

import torch
from torch import Tensor

from lit_seq.errors import require_not_negative
from lit_seq.tasks.add_on import AddOn, Step


class WeightPenalty(AddOn):
    """Adds the L1 and L2 penalties of the matrices and embeddings to the mean loss.

    Args:
        l1: Multiplies the sum of their absolute values.
        l2: Multiplies the sum of their squares.
    """

    name = "weight_penalty"

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        super().__init__()
        require_not_negative(l1=l1, l2=l2)
        self.l1, self.l2 = l1, l2

    def penalty(self, step: Step) -> Tensor:
        matrices = [each for each in step.task.parameters() if each.ndim > 1 and each.requires_grad]
        sizes = [self.l1 * each.abs().sum() + self.l2 * each.square().sum() for each in matrices]
        return step.batch.tokens * torch.stack(sizes).sum()

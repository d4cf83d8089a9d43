"""A penalty on the disagreement of two dropout passes: Liang et al. 2021, "R-Drop"."""

import torch
from torch import Tensor

from lit_seq.errors import require_not_negative, require_positive
from lit_seq.tasks.add_on import AddOn, Step


class Consistency(AddOn):
    """Adds the symmetric KL divergence between the training pass and a second one with other dropout masks.

    Args:
        weight: The paper's alpha.
        start: The passes over the data before the penalty begins. Until text repeats, it only costs time.
        both: Take the gradient through both passes, as the paper does. The two are alike by symmetry, so the
            gradient through one has the same mean, and costs about two thirds as much.
        most_tokens: A training text of more target tokens gets no penalty: the network could not overfit it.
    """

    needs_dropout = True

    def __init__(
        self, weight: float = 2.0, start: float = 8, both: bool = False, most_tokens: int | None = None
    ) -> None:
        super().__init__()
        require_not_negative(weight=weight, start=start)
        require_positive(most_tokens=most_tokens)
        self.weight, self.start, self.both, self.most_tokens = weight, start, both, most_tokens

    def loss(self, step: Step, weights: Tensor) -> Tensor | None:
        if step.passes < self.start or not self.weight:
            return None
        if self.most_tokens and len(step.task.data.train_stores[-1].ids) > self.most_tokens:
            return None
        pack, task = step.packing.pack, step.task
        with torch.set_grad_enabled(self.both):
            first, second = step.output.hidden, step.rerun(full_dropout=False).hidden
        orders = [(first, second), (second, first)][: 1 + self.both]
        targets, losses = pack(step.batch.targets), []
        for hidden, other in orders:
            loss, divergence = task.head.paired_loss(
                pack(hidden), targets, weights, task.label_smoothing, pack(other), self.weight / 2
            )
            losses.append(loss)
        step.logs["divergence"] = (weights * divergence).sum() / max(step.batch.tokens, 1)
        return torch.stack(losses).mean()

"""Scores of a whole evaluation set: every token and every line counted once, on any number of ranks."""

import math

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_seq.ranks import host_group

HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "retrieval", "pearson", "spearman")


def perplexity_of(loss: float) -> float:
    """Return e to the power of a mean NLL, which may be too great for a float."""
    return math.inf if loss > 700 else math.exp(loss)


class TokenTotals(Metric):
    """Loss, perplexity and accuracy per token, from sums kept on the host in float64."""

    totals: Tensor

    def __init__(self) -> None:
        super().__init__(process_group=host_group())
        self.add_state("totals", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, nll: Tensor, correct: Tensor) -> None:
        """Count real tokens, given each one's NLL (N,) and whether it was the model's first choice (N,)."""
        self.totals += torch.stack([nll.cpu().double().sum(), correct.cpu().sum(), torch.tensor(len(nll))])

    def compute(self) -> dict[str, float]:
        nll, correct, tokens = self.totals.tolist()
        loss = nll / max(tokens, 1)
        return {"loss": loss, "perplexity": perplexity_of(loss), "accuracy": correct / max(tokens, 1), "tokens": tokens}

"""Scores of a whole evaluation set: every token and every line counted once, on any number of ranks."""

import math

import numpy as np
from torch import Tensor

from lit_seq.ranks import gather

HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "exact", "retrieval", "pearson", "spearman")


def perplexity_of(loss: float) -> float:
    """Return e to the power of a mean NLL, which may be too great for a float."""
    return math.inf if loss > 700 else math.exp(loss)


class TokenTotals:
    """Loss, perplexity and accuracy per token, from sums kept on the host in float64."""

    def __init__(self) -> None:
        self._totals = np.zeros(3)

    def update(self, nll: Tensor, correct: Tensor) -> None:
        """Count real tokens, given each one's NLL (N,) and whether it was the model's first choice (N,)."""
        self._totals += (nll.cpu().double().sum().item(), correct.sum().item(), len(nll))

    def compute(self) -> dict[str, float]:
        """Return the scores over all ranks."""
        nll, correct, tokens = np.sum(gather(self._totals), axis=0).tolist()
        loss = nll / max(tokens, 1)
        return {"loss": loss, "perplexity": perplexity_of(loss), "accuracy": correct / max(tokens, 1), "tokens": tokens}

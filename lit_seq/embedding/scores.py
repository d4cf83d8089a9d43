"""How well sentence vectors find translations and follow human scores of similarity, each from 0 to 100."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_seq.embedding.margin import NO_NEGATIVE, advantages, hardest_negatives, margin_losses


def retrieval_scores(sources: Tensor, targets: Tensor, texts: np.ndarray, margin: float) -> dict[str, float]:
    """Score pairs, given as for `hardest_negatives`, against all the others.

    `retrieval` is the share of sentences, on both sides, whose partner is closer than every wrong one.
    """
    negatives = hardest_negatives(sources, targets, texts)
    ahead = advantages(sources, targets, sources[negatives[:, 0]], targets[negatives[:, 1]])
    ahead[negatives == NO_NEGATIVE] = torch.inf
    return {"loss": float(margin_losses(ahead, margin).mean()), "retrieval": 100 * float((ahead > 0).double().mean())}


def correlations(predicted: np.ndarray, gold: np.ndarray) -> dict[str, float]:
    """Return Pearson's and Spearman's correlation."""
    measures = {"pearson": pearson_corrcoef, "spearman": spearman_corrcoef}
    columns = torch.tensor(np.stack([predicted, gold]), dtype=torch.float64)
    return {name: 100 * float(measure(*columns)) if np.ptp(predicted) else 0.0 for name, measure in measures.items()}

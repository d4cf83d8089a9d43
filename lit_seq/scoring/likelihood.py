"""The likelihood of text: perplexity over a whole set, and a line's probabilities under Monte Carlo dropout."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.errors import warn
from lit_seq.layers.dropout import max_dropout, scaled_dropout
from lit_seq.layers.interfaces import inference
from lit_seq.ranks import gather
from lit_seq.seeds import forked_rng, seed_device
from lit_seq.tokenization.tokenizers import EOS

_PASSES = 10
_MAX_DROPOUT = 0.05  # a higher rate predicts quality worse, and a short run never reaches its full rate
_TOKENS_AT_ONCE = 4096


def perplexity_of(loss: float) -> float:
    """Return the perplexity for a mean negative log-likelihood, or infinity if it would overflow a float."""
    return math.inf if loss > 700 else math.exp(loss)


class TokenTotals:
    """Loss, perplexity and accuracy per token, from sums kept on the host in float64."""

    def __init__(self) -> None:
        self._totals = np.zeros(3)

    def update(self, nll: Tensor, correct: Tensor) -> None:
        """Add non-padding tokens, given each one's NLL (N,) and whether it was the model's top prediction (N,)."""
        self._totals += (nll.cpu().double().sum().item(), correct.sum().item(), len(nll))

    def compute(self) -> dict[str, float]:
        """Return the scores over all ranks."""
        nll, correct, tokens = np.sum(gather(self._totals), axis=0).tolist()
        loss = nll / max(tokens, 1)
        return {"loss": loss, "perplexity": perplexity_of(loss), "accuracy": correct / max(tokens, 1), "tokens": tokens}


def sample_log_probs(task: Any, target: Sequence[int], source: Sequence[int] | None, seed: int | None) -> Tensor:
    """Return the log-probabilities (M, T + 1) of `target` and EOS in M Monte Carlo dropout passes of a `NextTokenTask`.

    The method is that of Gal and Ghahramani (2016) and Fomicheva et al. (2020). The result depends on no other line.
    """
    with forked_rng(task.device), inference(task):
        if not (rate := max_dropout(task.network)):
            warn("This model was trained without dropout, so its confidence rests on plain probabilities alone.")
        passes = _PASSES if rate else 1
        rows = min(passes, max(1, _TOKENS_AT_ONCE // max(len(target) + 1, len(source or ()))))
        samples: list[Tensor] = []
        seed_device((seed or 0) % 2**64, task.device)
        with scaled_dropout(task.network.train(), min(1, _MAX_DROPOUT / (rate or 1))):
            for start in range(0, passes, rows):
                count = min(rows, passes - start)
                batch = Batch.of([[*target, EOS]] * count, None if source is None else [source] * count)
                samples += task.line_log_probs(batch.to(task.device))
        return torch.stack(samples).cpu()

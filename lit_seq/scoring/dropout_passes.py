"""A line's probabilities in passes with dropout (Gal and Ghahramani 2016; Fomicheva et al. 2020)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.errors import warn
from lit_seq.layers.dropout import greatest_dropout, scaled_dropout
from lit_seq.networks.modes import inference
from lit_seq.seeds import own_randomness, seed_device
from lit_seq.special_ids import EOS

if TYPE_CHECKING:
    from lit_seq.tasks.next_token import NextTokenTask

_PASSES = 10
_MOST_DROPOUT = 0.05  # more predicts quality worse, and a short run has never met its full rate
_TOKENS_AT_ONCE = 4096


def sample_log_probs(
    task: "NextTokenTask", target: Sequence[int], source: Sequence[int] | None, seed: int | None
) -> Tensor:
    """Return the log-probabilities (M, T) of `target` and its end in M passes. Other lines play no part in them."""
    with own_randomness(task.device), inference(task):
        if not (rate := greatest_dropout(task.network)):
            warn("This model was trained without dropout, so its confidence rests on plain probabilities alone.")
        passes = _PASSES if rate else 1
        rows = min(passes, max(1, _TOKENS_AT_ONCE // max(len(target) + 1, len(source or ()))))
        batch = Batch.of([[*target, EOS]] * rows, None if source is None else [source] * rows).to(task.device)
        seed_device((seed or 0) % 2**64, task.device)
        with scaled_dropout(task.network.train(), min(1, _MOST_DROPOUT / (rate or 1))):
            return torch.stack([line for _ in range(0, passes, rows) for line in task.line_log_probs(batch)]).cpu()

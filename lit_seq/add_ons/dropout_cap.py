"""Fitting the dropout to the size of the corpus."""

import math
from typing import Any

from lit_seq.errors import require_positive
from lit_seq.tasks.add_on import AddOn


class DropoutCap(AddOn):
    """Lowers the dropout for a text that is too long for the network to learn by heart.

    Args:
        tokens: The most target tokens that get the network's full rates. Four times as many get half.
    """

    def __init__(self, tokens: int = 130_000) -> None:
        super().__init__()
        require_positive(tokens=tokens)
        self.tokens = tokens

    def start_run(self, task: Any) -> None:
        task.dropout_scale = min(1.0, math.sqrt(self.tokens / len(task.data.train_stores[-1].ids)))

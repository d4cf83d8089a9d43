"""Moved."""

from typing import Any

from lit_seq.data.samplers import batch_by_length
from lit_seq.data.samplers import length_batches as length_batches


class BatchPlan:
    def __init__(self, lengths: Any, budget: int) -> None:
        self.batches = lambda: batch_by_length(lengths, budget)

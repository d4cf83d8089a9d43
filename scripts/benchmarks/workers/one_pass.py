"""The ablation of `ConfidencePacing` that has no Monte Carlo samples."""

import numpy as np

from lit_seq import ConfidencePacing, Step
from lit_seq.layers.interfaces import inference


class OnePassPacing(ConfidencePacing):
    """Scores each batch in one more pass, without dropout, and keeps only each example's latest verdict."""

    def observe(self, step: Step) -> None:
        """Record a pass without dropout in the place of the training pass."""
        with inference(step.task):
            again = Step.of(step.task, step.batch, lambda full_dropout=True: step.task(step.batch), step.passes)
            super().observe(again)
        step.logs |= again.logs

    def _count(self, rows: np.ndarray, faults: np.ndarray, weight: float) -> None:
        self._state["sums"][rows] = 0
        super()._count(rows, faults, weight)

"""Outlier exposure: Hendrycks et al. 2019, "Deep Anomaly Detection with Outlier Exposure"."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.training_text import TrainingText
from lit_seq.errors import require, require_choice, require_not_negative, require_positive
from lit_seq.networks.interfaces import Backbone
from lit_seq.readers.corpus import open_text
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task


class OutlierExposure(AddOn):
    """Teaches a language model to know nothing about text from outside its domain, so that such text stands out.

    Args:
        text: A file of such text, or several. It is read with the model's own tokenizer.
        weight: Multiplies the cross-entropy between `toward` and the model's predictions on that text.
        toward: The `uniform` distribution, or the `base_rates` of the tokens in the training text.
        length: The tokens in a segment of that text. Each is drawn at random, and read from a fresh state.
        share: The outlier tokens for each training token.
    """

    name = "exposure"

    def __init__(
        self,
        text: str | Path | list[str],
        weight: float = 0.5,
        toward: Literal["uniform", "base_rates"] = "uniform",
        length: int = 70,
        share: float = 0.5,
    ) -> None:
        super().__init__()
        require_not_negative(weight=weight)
        require_positive(length=length, share=share)
        require_choice("toward", toward, "uniform", "base_rates")
        self.text, self.weight, self.toward, self.length, self.share = text, weight, toward, length, share

    def check(self, task: Task) -> None:
        require(isinstance(task.network, Backbone), "OutlierExposure is for language models.")

    def start_run(self, task: Task) -> None:
        text = TrainingText(open_text(self.text, task.data.encoding), False, True, 0, task.data.threads)
        (self._store,) = text.encode(task.bound.tokenizers)
        require(len(self._store.ids) > self.length, f"{text.name} is shorter than one segment of {self.length} tokens.")
        self._counts = torch.tensor(task.bound.counts)

    def penalty(self, step: Step) -> Tensor:
        rows = max(1, round(self.share * step.batch.tokens / self.length))
        starts = torch.randint(len(self._store.ids) - self.length, (rows, 1)).numpy()
        ids = torch.from_numpy(self._store.ids[starts + np.arange(self.length)].astype(np.int64)).to(step.task.device)
        output = step.task.training_pass(Batch(ids, ids, torch.ones_like(ids, dtype=torch.bool), ids.numel()))
        log_probs = step.task.head.log_probs(output.hidden.flatten(0, 1))
        return self.weight * step.batch.tokens * self.cross_entropy(log_probs, self._counts).mean()

    def cross_entropy(self, log_probs: Tensor, counts: Tensor) -> Tensor:
        """Return each row's loss (N,) for its prediction (N, V), given how often each token occurs in training."""
        return -(
            log_probs.mean(1) if self.toward == "uniform" else (log_probs * counts.to(log_probs)).sum(1) / counts.sum()
        )

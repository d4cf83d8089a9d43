"""Outlier exposure: Hendrycks et al. 2019, "Deep Anomaly Detection with Outlier Exposure"."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.prepare import Subcorpus, TrainingText
from lit_seq.errors import require
from lit_seq.kernels.dispatch import to_device
from lit_seq.layers.interfaces import Backbone, Output, inference
from lit_seq.part import NonNegative, Positive
from lit_seq.readers.corpus import open_text
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task

_TOKENS_AT_ONCE = 1024


class OutlierExposure(AddOn):
    """Trains a language model to be uncertain on out-of-domain text, so that such text can be detected.

    Args:
        text: One or more files of out-of-domain text. They are encoded with the model's own tokenizer.
        weight: The weight of the cross-entropy between `toward` and the model's predictions on the outlier text.
        toward: The target distribution on outliers: `uniform`, or `base_rates`, the training text's unigram rates.
        length: The number of tokens in an outlier segment. Each is drawn at random, and read from a fresh state.
        share: The number of outlier tokens per training token.
        valid: Held-out outlier text, on which validation logs `val_exposure`.
    """

    name = "exposure"

    def __init__(
        self,
        text: str | Path | list[str],
        weight: NonNegative[float] = 0.5,
        toward: Literal["uniform", "base_rates"] = "uniform",
        length: Positive[int] = 70,
        share: Positive[float] = 0.5,
        valid: str | Path | list[str] | None = None,
    ) -> None:
        super().__init__()
        self.text = text
        self.weight = weight
        self.toward = toward
        self.length = length
        self.share = share
        self.valid = valid
        self.scores = ("exposure",) if valid else ()

    def check(self, task: Task) -> None:
        require(isinstance(task.network, Backbone), "OutlierExposure is for language models.")

    def _ids(self, task: Task, spec: str | Path | list[str]) -> np.ndarray:
        def read() -> np.ndarray:
            text = TrainingText([Subcorpus(open_text(spec, task.data.encoding))], False, True, 0, task.data.threads)
            (store,) = text.encode(task.vocabulary.tokenizers)
            require(len(store.ids) > self.length, f"{text.name} is shorter than one segment of {self.length} tokens.")
            return store.ids

        return task.data.cached(("outliers", self, spec is self.text, *task.vocabulary.tokenizers), read)

    def start_run(self, task: Task) -> None:
        for spec in (self.text, self.valid or self.text):  # so that a bad file is refused before training
            self._ids(task, spec)
        self._counts = torch.tensor(task.vocabulary.counts)

    def _losses(self, task: Task, segments: np.ndarray, forward: Callable[[Batch], Output]) -> Tensor:
        ids = to_device(torch.from_numpy(segments.astype(np.int64)), task.device)
        hidden = forward(Batch(ids, ids, torch.ones_like(ids, dtype=torch.bool), ids.numel())).hidden
        return self.cross_entropy(task.head.log_probs(hidden.flatten(0, 1)), self._counts)

    def penalty(self, step: Step) -> Tensor:
        ids = self._ids(step.task, self.text)
        rows = max(1, round(self.share * step.batch.tokens / self.length))
        segments = ids[torch.randint(len(ids) - self.length, (rows, 1)).numpy() + np.arange(self.length)]
        return self.weight * step.batch.tokens * self._losses(step.task, segments, step.task.training_pass).mean()

    def evaluate(self, task: Task, split: str) -> dict[str, float]:
        if not self.valid or task.trainer.state.fn != "fit":  # a trained model must work without these files
            return {}
        ids = self._ids(task, self.valid)
        segments = ids[: len(ids) - len(ids) % self.length].reshape(-1, self.length)
        batches = np.array_split(segments, min(len(segments), 1 + segments.size // _TOKENS_AT_ONCE))
        with inference(task):
            return {"exposure": torch.cat([self._losses(task, batch, task) for batch in batches]).mean().item()}

    def cross_entropy(self, log_probs: Tensor, counts: Tensor) -> Tensor:
        """Return each row's loss (N,) for its prediction (N, V), given how often each token occurs in training."""
        if self.toward == "uniform":
            return -log_probs.mean(1)
        return -(log_probs * to_device(counts, log_probs.device)).sum(1) / counts.sum()

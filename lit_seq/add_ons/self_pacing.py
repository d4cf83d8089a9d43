"""Self-paced learning: Wan et al. 2020, "Self-Paced Learning for Neural Machine Translation"."""

from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from lit_seq.errors import require
from lit_seq.kernels.dispatch import to_device
from lit_seq.part import Positive, Range
from lit_seq.ranks import gather
from lit_seq.tasks.add_on import AddOn, Step
from lit_seq.tasks.task import Task

_TINY = 1e-12


class SelfPacing(AddOn):
    """Self-paced learning: weights each token's loss by its confidence, a low variance under Monte Carlo dropout.

    Weights are relative to the batch on one rank. Unlike the released code, this works from log-probabilities in
    float32 and keeps its divisors away from zero. The passes use the full dropout rate, also during its warm-up.

    Args:
        variant: `prob` and `logratio` are the authors' two released trainers; `paper` is the paper's formula.
        samples: The number of Monte Carlo dropout passes.
        exponent: The k in confidence = (1 - variance)^k. 0 gives all tokens the same weight.
        level: Which confidence weights a token: that of the `token`, that of its `sentence`, or `both` multiplied.
        normalize: Pass the confidences through a softmax, so that the weights average 1.
        average: Average the loss per `sentence` or per `token`, so that each of those has an equal share.
        reuse: Count the training pass as one of the Monte Carlo samples, once dropout has warmed up.
        refresh: Measure confidence only once in this many epochs, and reuse each token's cached weight in between.
    """

    needs_dropout = True

    def __init__(
        self,
        variant: Literal["prob", "logratio", "paper"] = "prob",
        samples: Annotated[int, Range(ge=2, le=1000)] = 5,
        exponent: float = 2.0,
        level: Literal["both", "token", "sentence"] = "both",
        normalize: bool = True,
        average: Literal["sentence", "token"] = "sentence",
        reuse: bool = True,
        refresh: Positive[int] = 1,
    ) -> None:
        super().__init__()
        self.variant = variant
        self.samples = samples
        self.exponent = exponent
        self.level = level
        self.normalize = normalize
        self.average = average
        self.reuse = reuse
        self.refresh = refresh
        self._remembered = np.zeros(0, np.float16)  # the weight of each training target; 0 until it is measured

    def start_run(self, task: Task) -> None:
        if self.refresh > 1:
            steady = not task.data.contiguous and not getattr(task.data, "subword_dropout", 0)
            require(steady, "refresh remembers each line's tokens, so it takes no running text and no subword_dropout.")
            require(not task.data.has("monolingual"), "refresh remembers each line, so it takes no monolingual text.")
            self._remembered = np.zeros(len(task.data.train_stores[-1].ids), np.float16)

    def start_epoch(self, task: Task) -> None:
        if task.current_epoch % self.refresh == 0:
            self._remembered.fill(0)
        else:
            self.load_run_state(self.run_state())  # merges the weights that the ranks have measured

    def run_state(self) -> Tensor | None:
        return torch.from_numpy(np.maximum.reduce(gather(self._remembered))) if self.refresh > 1 else None

    def load_run_state(self, state: Tensor | None) -> None:
        if state is not None:
            self._remembered = state.numpy()

    @torch.no_grad()
    def weights(self, step: Step) -> Tensor | None:
        mask = step.batch.mask
        if not step.batch.tokens:
            return None
        weights = self._measure(step) if self.refresh == 1 else self._measure_or_recall(step)
        mean = weights.sum() / step.batch.tokens
        step.logs["weight_min"] = weights.masked_fill(~mask, torch.inf).min()
        step.logs["weight_max"] = weights.max()
        step.logs["weight_sd"] = (((weights - mean) * mask).square().sum() / step.batch.tokens).sqrt()
        return weights * self.shares(mask)

    def _measure(self, step: Step) -> Tensor:
        passes = [step.output] if self.reuse and step.passes >= step.task.network.dropout_warmup else []
        while len(passes) < self.samples:
            passes.append(step.rerun())
        return self.confidence_weights(-torch.stack([step.nll(output.hidden) for output in passes]), step.batch.mask)

    def _measure_or_recall(self, step: Step) -> Tensor:
        mask = step.batch.mask
        positions = step.task.data.train_stores[-1].positions(np.array(step.batch.indices), mask.shape[1])
        if int(step.passes) % self.refresh:
            recalled = to_device(torch.from_numpy(self._remembered[positions]), mask.device).float()
            return recalled.where(recalled > 0, 1) * mask
        weights = self._measure(step)
        np.maximum.at(self._remembered, positions, weights.half().cpu().numpy())  # independent of the ranks' order
        return weights

    def confidence_weights(self, log_probs: Tensor, mask: Tensor) -> Tensor:
        """Return the weights (B, T), 0 at padding, from each pass's log-probabilities (M, B, T) of the targets."""
        log_probs = log_probs * mask
        sums = log_probs.sum(2, keepdim=True)
        sentence = self._confidence(sums.exp() if self.variant == "paper" else _divided_by_lowest(sums))
        token = self._confidence(_divided_by_lowest(log_probs) if self.variant == "logratio" else log_probs.exp())
        if self.level == "token":
            sentence.fill_(1)
        if self.level == "sentence":
            token.fill_(1)
        if not self.normalize:
            return sentence * token * mask
        if self.variant == "paper":
            return _softmax_to_mean_one(sentence, mask.any(1, keepdim=True), 0) * _softmax_to_mean_one(token, mask, 1)
        return _softmax_to_mean_one((sentence * token).flatten(), mask.flatten(), 0).view_as(mask)

    def shares(self, mask: Tensor) -> Tensor:
        """Return the factors (B, 1) that turn a mean over tokens into the mean that `average` asks for."""
        lengths = mask.sum(1, keepdim=True)
        if self.average == "token":
            return torch.ones_like(lengths)
        return lengths.sum().float() / (lengths.count_nonzero() * lengths.clamp(min=1))

    def _confidence(self, samples: Tensor) -> Tensor:
        return (1 - samples.var(0)) ** self.exponent


def _divided_by_lowest(log_probs: Tensor) -> Tensor:
    """Divide log-probabilities by the lowest one of the same pass, which brings each into [0, 1]."""
    return log_probs / log_probs.amin((1, 2), keepdim=True).clamp(max=-_TINY)


def _softmax_to_mean_one(values: Tensor, mask: Tensor, axis: int) -> Tensor:
    shares = values.masked_fill(~mask, torch.finfo(values.dtype).min).softmax(axis)
    return shares * mask.sum(axis, keepdim=True)

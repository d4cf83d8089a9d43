"""How sure a model is of a line, from passes with dropout (Gal and Ghahramani 2016; Fomicheva et al. 2020)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

import torch
from torch import Tensor

from lit_seq.batch import EOS, Batch
from lit_seq.layers.dropout import greatest_dropout, scaled_dropout
from lit_seq.messages import warn
from lit_seq.networks.modes import inference
from lit_seq.seeds import own_randomness, seed_device
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.words import group_into_words

if TYPE_CHECKING:
    from lit_seq.tasks.next_token import NextTokenTask

_PASSES = 10
_MOST_DROPOUT = 0.05  # more predicts quality worse, and a short run has never met its full rate
_TOKENS_AT_ONCE = 4096


class Word(TypedDict):
    """A word, and the mean probability of its least likely token."""

    text: str
    confidence: float


class Confidence(TypedDict):
    """How sure a model is of a line.

    Attributes:
        confidence: The tokens' mean probability over the passes. A translator also counts `Ensemble.add_agreement`.
        variance: How much a token's probability varies between passes, on average.
        words: Each word's confidence.
    """

    confidence: float
    variance: float
    words: list[Word]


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


def summarize(tokenizer: Tokenizer, parts: Sequence[tuple[Sequence[int], Tensor]]) -> Confidence:
    """Sum up a line from the ids of each of its parts, and what `sample_log_probs` returned for them."""
    if not parts:
        return Confidence(confidence=1.0, variance=0.0, words=[])
    words = []
    for ids, log_probs in parts:
        probs = log_probs.exp().mean(0).tolist()
        words += [
            Word(text=text, confidence=min(probs[place] for place in places))
            for text, places in group_into_words(tokenizer, ids)
        ]
    means = torch.cat([log_probs.exp().mean(0) for _, log_probs in parts])
    variances = torch.cat([log_probs.exp().var(0, correction=0) for _, log_probs in parts])
    return Confidence(confidence=means.mean().item(), variance=variances.mean().item(), words=words)

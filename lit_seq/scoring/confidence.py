"""How sure a model is of a line and of its words, given their probabilities in several passes."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.words import group_into_words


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


def summarize(tokenizer: Tokenizer, parts: Sequence[tuple[Sequence[int], ArrayLike]]) -> Confidence:
    """Sum up a line from the ids of each of its parts, and what `sample_log_probs` returned for them."""
    if not parts:
        return Confidence(confidence=1.0, variance=0.0, words=[])
    words, passes = [], [np.exp(np.asarray(log_probs)) for _, log_probs in parts]
    for (ids, _), probs in zip(parts, passes, strict=True):
        means = probs.mean(0).tolist()
        words += [
            Word(text=text, confidence=min(means[place] for place in places))
            for text, places in group_into_words(tokenizer, ids)
        ]
    mean = np.concatenate([probs.mean(0) for probs in passes]).mean()
    variance = np.concatenate([probs.var(0) for probs in passes]).mean()
    return Confidence(confidence=float(mean), variance=float(variance), words=words)

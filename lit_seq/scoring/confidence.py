"""Quality estimation without a reference: confidence in a line and its words, and expected chrF. It needs no torch.

Expected chrF is a ridge regression on validation lines. silnlp regresses chrF on the mean token probability alone. Two
length ratios are added here as features.
"""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from lit_seq.errors import printable
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.word_boundaries import group_into_words

DOUBTFUL = 0.5  # words with less confidence are highlighted
MIN_CALIBRATION_LINES = 10
_RIDGE = 3.0  # on standardised features, so that a fit to few lines predicts about their mean
_DECIMALS = 3


class Word(TypedDict):
    """A word of a translation. Its confidence is its least likely token's probability, averaged over dropout passes."""

    text: str
    confidence: float


class Confidence(TypedDict):
    """A model's confidence in a line.

    Attributes:
        confidence: The mean token probability, averaged over the Monte Carlo dropout passes.
        variance: The variance of a token's probability between the passes, averaged over tokens.
        words: Each word's confidence.
    """

    confidence: float
    variance: float
    words: list[Word]


def summarize(tokenizer: Tokenizer, parts: Sequence[tuple[Sequence[int], ArrayLike]]) -> Confidence:
    """Return a line's confidence, given each segment's target ids and their log-probabilities (M, T) in M passes."""
    if not parts:
        return Confidence(confidence=1.0, variance=0.0, words=[])
    passes = [np.exp(np.asarray(log_probs)) for _, log_probs in parts]
    words = []
    for (ids, _), probs in zip(parts, passes, strict=True):
        means = probs.mean(0).tolist()
        for text, positions in group_into_words(tokenizer, ids):
            words.append(Word(text=text, confidence=min(means[position] for position in positions)))
    mean = np.concatenate([probs.mean(0) for probs in passes]).mean()
    variance = np.concatenate([probs.var(0) for probs in passes]).mean()
    return Confidence(confidence=float(mean), variance=float(variance), words=words)


class HighlightedLine(str):
    """A translated line as a `str` with a `confidence`, and `words` that each have a `text` and a `confidence`."""

    confidence: float
    words: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Self:
        """Build the line from one result of a translator's `search`."""
        line = cls(result["text"])
        line.confidence = result["confidence"]
        line.words = result["words"]
        return line

    def runs(self) -> Iterator[tuple[str, float]]:
        """Yield the words and the text between them in order, each with its confidence."""
        at = 0
        for word in self.words:
            if (start := self.find(word["text"], at)) >= 0:
                yield from ((self[at:start], 1.0), (word["text"], word["confidence"]))
                at = start + len(word["text"])
        yield self[at:], 1.0

    def for_terminal(self) -> str:
        """Return the line with its doubtful words in yellow, and underlined."""
        runs = ((printable(text), confidence) for text, confidence in self.runs())
        return "".join(f"\x1b[4;33m{text}\x1b[0m" if confidence < DOUBTFUL else text for text, confidence in runs)

    def _repr_html_(self) -> str:
        mark = '<mark title="confidence {:.2f}" style="color:inherit;background:rgba(255,170,0,{:.2f})">{}</mark>'
        runs = ((html.escape(text), confidence) for text, confidence in self.runs())
        return "".join(mark.format(score, 0.75 - score, text) if score < DOUBTFUL else text for text, score in runs)


class HighlightedLines(list):
    """A list of `HighlightedLine` lines, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        row = '<tr><td>{:.2f}</td><td dir="auto" style="text-align:start">{}</td></tr>'
        rows = "".join(row.format(line.confidence, line._repr_html_()) for line in self)
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


class Calibration(TypedDict):
    """A fitted ridge regression, as JSON-serialisable values.

    Attributes:
        intercept: The regression's constant term.
        weights: One coefficient for each feature of `calibration_features`.
        low: The minimum of each feature in validation. Features are clipped to it, to avoid extrapolation.
        high: The maximum of each feature in validation, to which features are clipped too.
        beam: The beam size of the translations that the regression was fitted to.
    """

    intercept: float
    weights: list[float]
    low: list[float]
    high: list[float]
    beam: int


def calibration_features(source: str, text: str, log_prob: float, tokens: int) -> list[float]:
    """Return the tokens' geometric mean probability, and the logs of characters per token and per source character."""
    length = max(len(text), 1)
    return [math.exp(log_prob / tokens), math.log(length / tokens), math.log(length / max(len(source), 1))]


def fit_calibration(lines: Sequence[tuple[Sequence[float], float]], beam: int) -> Calibration:
    """Fit a regression to each line's features and its chrF."""
    features, chrf = map(np.array, zip(*lines, strict=True))
    scale = features.std(0).clip(min=0.01)
    standard = (features - features.mean(0)) / scale
    weights = np.linalg.solve(standard.T @ standard + _RIDGE * np.eye(len(scale)), standard.T @ chrf) / scale
    return Calibration(
        intercept=round(float(chrf.mean() - features.mean(0) @ weights), _DECIMALS),
        weights=weights.round(_DECIMALS).tolist(),
        low=features.min(0).round(_DECIMALS).tolist(),
        high=features.max(0).round(_DECIMALS).tolist(),
        beam=beam,
    )


def expected_chrf(calibration: Calibration, features: Sequence[float]) -> float:
    """Return the chrF, from 0 to 100, that a line with these features is expected to have."""
    within = np.clip(features, calibration["low"], calibration["high"])
    return float(np.clip(calibration["intercept"] + within @ calibration["weights"], 0, 100))

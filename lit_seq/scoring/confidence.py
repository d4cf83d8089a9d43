"""A model's confidence in a line and in its words, and highlighting the doubtful ones. It needs no torch."""

import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from lit_seq.errors import printable
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.word_boundaries import group_into_words

DOUBTFUL = 0.5  # words with less confidence are highlighted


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


class Shaded(str):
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


class ShadedLines(list):
    """A list of `Shaded` lines, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        row = '<tr><td>{:.2f}</td><td dir="auto" style="text-align:start">{}</td></tr>'
        rows = "".join(row.format(line.confidence, line._repr_html_()) for line in self)
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

"""Showing which words of a line a model doubts."""

import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from lit_seq.errors import printable

DOUBTFUL = 0.5
"""Words with less confidence are highlighted."""


class Shaded(str):
    """A line that also has a `confidence`, and its `words`, each with `text` and `confidence`."""

    confidence: float
    words: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Self:
        """Take what a translator's `search` returns for a line."""
        line = cls(result["text"])
        line.confidence, line.words = result["confidence"], result["words"]
        return line

    def runs(self) -> Iterator[tuple[str, float]]:
        """Yield all the text in order, as words and as what lies between them."""
        at = 0
        for word in self.words:
            if (start := self.find(word["text"], at)) >= 0:
                yield from ((self[at:start], 1.0), (word["text"], word["confidence"]))
                at = start + len(word["text"])
        yield self[at:], 1.0

    def for_terminal(self) -> str:
        """Return the line with its doubtful words in yellow, and underlined."""
        runs = ((printable(text), sure) for text, sure in self.runs())
        return "".join(f"\x1b[4;33m{text}\x1b[0m" if sure < DOUBTFUL else text for text, sure in runs)

    def _repr_html_(self) -> str:
        mark = '<mark title="confidence {:.2f}" style="color:inherit;background:rgba(255,170,0,{:.2f})">{}</mark>'
        return "".join(
            mark.format(sure, 0.75 - sure, html.escape(text)) if sure < DOUBTFUL else html.escape(text)
            for text, sure in self.runs()
        )


class ShadedLines(list):
    """A list of `Shaded` lines, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        row = '<tr><td>{:.2f}</td><td dir="auto" style="text-align:start">{}</td></tr>'
        rows = "".join(row.format(line.confidence, line._repr_html_()) for line in self)
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

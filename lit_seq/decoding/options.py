"""What a search is given and what it returns. This imports no torch, so that an export searches without it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from lit_seq.errors import require
from lit_seq.part import NonNegative, Positive, Range, checked

MAX_WIDTH = 1000  # hypotheses for one sentence, which are decoded together
MAX_LEADING_BLANKS = 8  # tokens that show nothing; fewer than the usual limit on any length
PATIENCE = 2
"""A beam search stops once this many times `beam` hypotheses have finished (Kasai et al. 2022)."""
_MAX_LENGTH = 16_384
_MAX_TOKENS = 131_072  # in all of those hypotheses, since the decoder keeps a state for each token
_SPARE_LENGTH = 10

Pair = tuple[list[int], list[int]]
"""The ids of a source as the model reads it, and those of a target without the end of line."""


class Request(NamedTuple):
    """One sentence to search for: its source as the model reads it, and its translation's bounds and forced start."""

    source: list[int]
    min_length: int
    max_length: int
    prefix: list[int]


class Hypothesis(NamedTuple):
    """A finished line: its `ids` without the end of line, and their `log_prob` with it."""

    ids: list[int]
    log_prob: float


@checked
@dataclass(frozen=True)
class Search:
    """The arguments of `translate` and `search`. Lengths count tokens, without the end of the line.

    Attributes:
        beam: The width of the search; 1 is greedy.
        nbest: Also list this many of the best translations.
        batch_size: The most sentences decoded at once. It changes results by rounding alone.
        length_penalty: Translations are ranked by their log-probability over this power of their length.
        length_offset: Is added to that length. 5 gives the penalty of Wu et al. (2016).
        min_length: The minimum length.
        max_length: The maximum length. By default, twice what the source leads one to expect, plus 10.
        min_ratio: The minimum length, as a multiple of the source's.
        max_ratio: The maximum length, as a multiple of the source's.
        no_repeat: No n-gram of this many tokens occurs twice.
        prefix: The text with which every translation starts, or one for each line.
        sample: Draw translations at random in the place of a beam search.
        mbr: Minimum Bayes risk decoding: draw this many translations, and choose among them and the beam's the one
            with the best mean chrF against them. 0 turns it off, in a model that has it as a default.
        temperature: When drawing, below 1 the text is more predictable.
        top_k: Draw among this many of the likeliest tokens.
        top_p: Draw among the fewest likeliest tokens that together have this probability.
        seed: With it, a line always gets the same draws. `mbr` and `confidence` use 0 by default.
        confidence: Add how sure the model is of each translation, and of each of its words.
        engine: What runs the search. `auto` takes CTranslate2 wherever it gives torch's translations faster.
    """

    beam: Annotated[int, Range(ge=1, le=MAX_WIDTH)] = 5
    nbest: Annotated[int, Range(ge=1, le=5000)] | None = None
    batch_size: Positive[int] | None = None
    length_penalty: Annotated[float, Range(ge=0, le=10)] = 1.0  # a greater power of a length overflows
    length_offset: NonNegative[float] = 0.0
    min_length: Annotated[int, Range(ge=0, le=_MAX_LENGTH)] = 0
    max_length: Annotated[int, Range(ge=1, le=_MAX_LENGTH)] | None = None
    min_ratio: Annotated[float, Range(ge=0, le=100)] = 0.0
    max_ratio: Annotated[float, Range(gt=0, le=100)] | None = None
    no_repeat: Positive[int] | None = None
    prefix: str | Sequence[str] = ""
    sample: bool = False
    mbr: Annotated[int, Range(ge=0, le=MAX_WIDTH)] | None = None
    temperature: NonNegative[float] = 1.0
    top_k: Positive[int] | None = None
    top_p: Annotated[float, Range(gt=0, le=1)] = 1.0
    seed: int | None = None
    confidence: bool = False
    engine: Literal["auto", "torch", "ctranslate2"] = "auto"

    def __post_init__(self) -> None:
        length = self.max_length or self.min_length
        require(
            self.width * length <= _MAX_TOKENS,
            f"{self.width:,} hypotheses of {length:,} tokens pass the limit of {_MAX_TOKENS:,} tokens for a sentence. "
            "Lower beam, nbest or mbr, or the length.",
        )
        require(self.min_length <= (self.max_length or math.inf), "min_length is above max_length.")
        require(self.min_ratio <= (self.max_ratio or math.inf), "min_ratio is above max_ratio.")
        require(not (self.sample and self.mbr), "mbr draws samples by itself. Leave out sample.")
        require(
            self.sample or self.mbr or (self.temperature, self.top_k, self.top_p) == (1, None, 1),
            "temperature, top_k and top_p apply to drawn translations. Add sample, or mbr.",
        )
        require(
            self.sample or (self.nbest or 1) <= self.beam,
            f"nbest is {self.nbest}, but a beam of {self.beam} finds only {self.beam}. Raise the beam.",
        )

    @classmethod
    def with_defaults(cls, defaults: Mapping[str, Any] | None, beam: int = 5, **options: Any) -> Self:
        """Return the search of a model that has its own `defaults`. Its MBR gives way to any other kind of search."""
        defaults = dict(defaults or {})
        is_other = beam == 1 or options.get("sample") or options.get("engine") == "ctranslate2"
        if not options.get("mbr", not is_other):
            defaults = {name: value for name, value in defaults.items() if name not in ("mbr", "top_k")}
        return cls(beam, **defaults | options)

    @property
    def width(self) -> int:
        """The most hypotheses that a sentence has at once."""
        return (self.nbest or 1) if self.sample else max(self.beam, self.mbr or 1)

    def score(self, log_prob: float, length: int) -> float:
        """Return what translations are ranked by, given a length that counts the end of the line."""
        return log_prob / ((self.length_offset + length) / (self.length_offset + 1)) ** self.length_penalty

    def ranked(self, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
        """Return hypotheses from the best score to the worst."""
        return sorted(hypotheses, key=lambda found: -self.score(found.log_prob, len(found.ids) + 1))

    def request(self, source: list[int], length: int, length_ratio: float, prefix: list[int]) -> Request:
        """Return the request for a source that has `length` tokens of its own, given the usual `length_ratio`."""
        min_length = max(self.min_length, math.ceil(self.min_ratio * length))
        limits = [int(self.max_length)] if self.max_length else []
        if self.max_ratio:
            limits.append(max(1, int(self.max_ratio * length)))
        if limits:
            return Request(source, min(min_length, *limits), max(min(limits), len(prefix)), prefix)
        usual = math.ceil(2 * length_ratio * (length + 1)) + _SPARE_LENGTH
        return Request(source, min_length, max(min_length, usual) + len(prefix), prefix)


class Engine(Protocol):
    """What runs a model, on token ids. It forms its own batches. `can_sample` says whether it has `Search.sample`."""

    can_sample: bool

    def generate(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """Return each request's `nbest` hypotheses, best first.

        The requests are prepared as they are read, so an engine with threads can search while it reads on.
        """

    def score(self, pairs: Sequence[Pair], dropout_seed: int | None = None) -> list[np.ndarray]:
        """Return the log-probabilities (M, T + 1) of each target and its end, by forced decoding.

        There is a row for each model; with `dropout_seed`, for each of its passes with dropout.
        """

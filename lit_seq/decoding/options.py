"""The options of a search, and its results. This imports no torch, so that an export searches without it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from lit_seq.decoding.hypothesis import LengthPenalty
from lit_seq.errors import require
from lit_seq.part import NonNegative, Positive, Range, checked

MAX_WIDTH = 1000  # hypotheses for one sentence, which are decoded together
_MAX_LENGTH = 16_384
_MAX_TOKENS = 131_072  # in all of those hypotheses, since the decoder keeps a state for each token
_SPARE_LENGTH = 10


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
        mbr: Draw this many, and choose the one, among them and the beam's, with the best mean chrF against them.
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
    mbr: Annotated[int, Range(ge=1, le=MAX_WIDTH)] | None = None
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

    @property
    def penalty(self) -> LengthPenalty:
        """What a translation's log-probability is divided by."""
        return LengthPenalty(self.length_penalty, self.length_offset)

    @property
    def width(self) -> int:
        """The most hypotheses that a sentence has at once."""
        return (self.nbest or 1) if self.sample else max(self.beam, self.mbr or 1)

    def lengths(self, source: int, length_ratio: float) -> tuple[int, int]:
        """Return the minimum and maximum length for a source of this many tokens, given the usual `length_ratio`."""
        shortest = max(self.min_length, math.ceil(self.min_ratio * source))
        limits = [self.max_length, self.max_ratio and max(1, int(self.max_ratio * source))]
        usual = max(shortest, math.ceil(2 * length_ratio * (source + 1)) + _SPARE_LENGTH)
        longest = min((int(limit) for limit in limits if limit), default=usual)
        return min(shortest, longest), longest

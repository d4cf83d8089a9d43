"""All that can be asked of a search for translations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lit_seq.decoding.hypothesis import LengthPenalty
from lit_seq.errors import require, require_at_most, require_not_negative, require_positive

if TYPE_CHECKING:
    from lit_seq.decoding.sampling import Sampler

MAX_WIDTH = 1000  # hypotheses for one sentence, which are decoded together
_MAX_DRAWS = 5000
_MAX_LENGTH = 16_384
_MAX_TOKENS = 131_072  # in all of those hypotheses, since the decoder keeps a state for each token
_MAX_RATIO = 100
_MAX_LENGTH_PENALTY = 10  # a greater power of a length overflows
_SPARE_LENGTH = 10


@dataclass(frozen=True)
class Search:
    """The arguments of `translate` and `search`. Lengths count tokens, without the end of the line.

    Attributes:
        beam: The width of the search; 1 is greedy.
        nbest: Also list this many of the best translations.
        batch_size: The most sentences decoded at once. It changes no result.
        length_penalty: Translations are ranked by their log-probability over this power of their length.
        length_offset: Is added to that length. 5 gives the penalty of Wu et al. (2016).
        min_length: The fewest tokens.
        max_length: The most tokens. By default, twice as many as the source leads one to expect, plus 10.
        min_ratio: The fewest tokens for each token of the source.
        max_ratio: The most.
        no_repeat: No run of this many tokens occurs twice.
        prefix: The text with which every translation starts, or one for each line.
        sample: Draw translations at random in the place of a beam search.
        mbr: Draw this many, and choose the one, among them and the beam's, with the best mean chrF against them.
        temperature: When drawing, below 1 the text is more predictable.
        top_k: Draw among this many of the likeliest tokens.
        top_p: Draw among the fewest likeliest tokens that together have this probability.
        seed: With it, a line always gets the same draws. `mbr` and `confidence` use 0 by default.
        confidence: Add how sure the model is of each translation, and of each of its words.
    """

    beam: int = 5
    nbest: int | None = None
    batch_size: int | None = None
    length_penalty: float = 1.0
    length_offset: float = 0.0
    min_length: int = 0
    max_length: int | None = None
    min_ratio: float = 0.0
    max_ratio: float | None = None
    no_repeat: int | None = None
    prefix: str | Sequence[str] = ""
    sample: bool = False
    mbr: int | None = None
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None
    confidence: bool = False

    def __post_init__(self) -> None:
        require_positive(beam=self.beam, nbest=self.nbest, batch_size=self.batch_size, mbr=self.mbr)
        require_positive(max_length=self.max_length, max_ratio=self.max_ratio, no_repeat=self.no_repeat)
        require_not_negative(length_penalty=self.length_penalty, length_offset=self.length_offset)
        require_not_negative(min_length=self.min_length, min_ratio=self.min_ratio)
        require_at_most(MAX_WIDTH, beam=self.beam, mbr=self.mbr)
        require_at_most(_MAX_DRAWS if self.sample else MAX_WIDTH, nbest=self.nbest)
        require_at_most(_MAX_LENGTH, min_length=self.min_length, max_length=self.max_length)
        require_at_most(_MAX_RATIO, min_ratio=self.min_ratio, max_ratio=self.max_ratio)
        require_at_most(_MAX_LENGTH_PENALTY, length_penalty=self.length_penalty)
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
    def sampler(self) -> "Sampler":
        """What draws each token."""
        from lit_seq.decoding.sampling import Sampler  # an exported model searches without torch

        return Sampler(self.temperature, self.top_k, self.top_p)

    @property
    def penalty(self) -> LengthPenalty:
        """What a translation's log-probability is divided by."""
        return LengthPenalty(self.length_penalty, self.length_offset)

    @property
    def width(self) -> int:
        """The most hypotheses that a sentence has at once."""
        return (self.nbest or 1) if self.sample else max(self.beam, self.mbr or 1)

    def lengths(self, source: int, length_ratio: float) -> tuple[int, int]:
        """Return the fewest and the most tokens for a source of this many, given the usual `length_ratio`."""
        fewest = max(self.min_length, math.ceil(self.min_ratio * source))
        limits = [self.max_length, self.max_ratio and max(1, int(self.max_ratio * source))]
        usual = max(fewest, math.ceil(2 * length_ratio * (source + 1)) + _SPARE_LENGTH)
        most = min((int(limit) for limit in limits if limit), default=usual)
        return min(fewest, most), most

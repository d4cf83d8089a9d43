"""The options, inputs and results of a search. This imports no torch, so that an exported model runs without it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from lit_seq.errors import require
from lit_seq.part import NonNegative, Positive, Range, checked

MAX_WIDTH = 1000  # hypotheses for one sentence, which are decoded together
MAX_LEADING_BLANKS = 8  # blank tokens before the first visible one; fewer than the default maximum length
PATIENCE = 2
"""A beam search stops once this many times `beam` hypotheses have finished (Kasai et al. 2022)."""
_MAX_LENGTH = 16_384
_MAX_TOKENS = 131_072  # in all hypotheses of a sentence, since the decoder keeps a state for each token
_SPARE_LENGTH = 10

Pair = tuple[list[int], list[int]]
"""A source's token ids with its prefix and suffix tokens, and a target's token ids without EOS."""


class Request(NamedTuple):
    """One sentence to decode: its source ids with prefix and suffix tokens, length limits and forced target prefix."""

    source: list[int]
    min_length: int
    max_length: int
    prefix: list[int]


class Hypothesis(NamedTuple):
    """A finished hypothesis: its token `ids` without EOS, and its total `log_prob` including EOS."""

    ids: list[int]
    log_prob: float


@checked
@dataclass(frozen=True)
class Search:
    """The decoding options of `translate` and `search`. Lengths count tokens, without the end-of-line token.

    Attributes:
        beam: The beam size; 1 is greedy search.
        nbest: Also return an n-best list with this many translations.
        batch_size: The maximum number of sentences decoded at once. It affects results only through rounding.
        length_penalty: Hypotheses are ranked by their log-probability divided by their length to this power.
        length_offset: A constant added to the length in the length penalty. 5 gives that of Wu et al. (2016).
        min_length: The minimum length of a translation, in tokens.
        max_length: The maximum length of a translation, in tokens. By default, twice the expected length plus 10.
        min_ratio: The minimum length of a translation, as a multiple of the source length.
        max_ratio: The maximum length of a translation, as a multiple of the source length.
        no_repeat: Block repeated n-grams of this many tokens. 0 turns a model's default off.
        prefix: Text that every translation is forced to start with, or one such text for each line.
        sample: Sample translations instead of running a beam search.
        mbr: Minimum Bayes risk decoding: sample this many translations, and choose the sample or beam hypothesis with
            the best mean chrF against the samples. 0 turns it off in a model that has it as a default.
        temperature: The sampling temperature. Below 1, the text is more predictable.
        top_k: Sample only among this many of the likeliest tokens.
        top_p: Nucleus sampling: sample among the smallest set of tokens that has this total probability.
        seed: The random seed, with which a line always gets the same samples. `mbr` and `confidence` use 0 by default.
        confidence: Add the model's confidence in each translation and in each of its words.
        engine: The inference engine. `auto` takes CTranslate2 wherever it gives the same translations as torch, faster.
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
    no_repeat: NonNegative[int] | None = None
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
        """Apply a model's `defaults`. Greedy search, sampling, CTranslate2 and `mbr=0` turn its default MBR off."""
        defaults = dict(defaults or {})
        excludes_mbr = beam == 1 or options.get("sample") or options.get("engine") == "ctranslate2"
        if not options.get("mbr", not excludes_mbr):
            defaults = {name: value for name, value in defaults.items() if name not in ("mbr", "top_k")}
        return cls(beam, **defaults | options)

    @property
    def width(self) -> int:
        """The maximum number of hypotheses that are decoded at once for one sentence."""
        return (self.nbest or 1) if self.sample else max(self.beam, self.mbr or 1)

    def score(self, log_prob: float, length: int) -> float:
        """Return the length-normalised score by which hypotheses are ranked. `length` includes EOS."""
        return log_prob / ((self.length_offset + length) / (self.length_offset + 1)) ** self.length_penalty

    def ranked(self, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
        """Return hypotheses from the best score to the worst."""
        return sorted(hypotheses, key=lambda hypothesis: -self.score(hypothesis.log_prob, len(hypothesis.ids) + 1))

    def request(self, source: list[int], length: int, length_ratio: float, prefix: list[int]) -> Request:
        """Set the length limits for a source of `length` text tokens. `length_ratio` is the corpus's target/source."""
        min_length = max(self.min_length, math.ceil(self.min_ratio * length))
        limits = [int(self.max_length)] if self.max_length else []
        if self.max_ratio:
            limits.append(max(1, int(self.max_ratio * length)))
        if limits:
            return Request(source, min(min_length, *limits), max(min(limits), len(prefix)), prefix)
        default_limit = math.ceil(2 * length_ratio * (length + 1)) + _SPARE_LENGTH
        return Request(source, min_length, max(min_length, default_limit) + len(prefix), prefix)


class Engine(Protocol):
    """An inference backend that works on token ids and batches them itself. `can_sample` says whether it samples."""

    can_sample: bool

    def generate(self, requests: Iterable[Request], search: Search) -> list[list[Hypothesis]]:
        """Return each request's `nbest` hypotheses, best first.

        `requests` may be lazy, so that a threaded engine can decode while later requests are being preprocessed.
        """

    def score(self, pairs: Sequence[Pair], dropout_seed: int | None = None) -> list[np.ndarray]:
        """Return the token log-probabilities (M, T + 1) of each target and its EOS, by forced decoding.

        There is one row for each model of an ensemble; with `dropout_seed`, for each Monte Carlo dropout pass of each.
        """

"""The `Vocabulary` that a checkpoint stores: fitted tokenizers, and statistics of the training text."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lit_seq.part import build
from lit_seq.tokenization.source_features import Columns, Tagged
from lit_seq.tokenization.tokenizers import SourceTemplate, Tokenizer


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Fitted tokenizers, with the statistics of the training text that building and decoding need.

    Attributes:
        tokenizers: One shared tokenizer, or the source tokenizer and then the target tokenizer.
        counts: How often each id occurs among the training targets.
        longest: The length in tokens of the longest training source, or of the longest line if there are no sources.
        length_ratio: Target tokens per source token.
        running: Whether the text was contiguous, so that the model has seen what follows the end of a line.
        habits: Further corpus statistics, as values that JSON can hold.
        languages: For each named target language, its `sources` and, if there are several, its own statistics.
        sides: Which of several languages were the `source` and the `target` of the latest run, if it had one pair.
        source_prefix: The text that the latest run put before each source.
        architecture: For a pretrained network, its configuration, as values that JSON can hold.
        template: The prefix and suffix tokens of each source, once a direction is chosen.
        search_defaults: The model's own defaults for the arguments of `Search`.
        terms: The dictionary entries that are looked up, by their target language and then their source language.
        calibration: The model of expected chrF for each `direction_key`. None unless these weights were validated.
    """

    tokenizers: Sequence[Tokenizer]
    counts: Sequence[int]
    longest: int
    length_ratio: float = 1.0
    running: bool = False
    habits: Mapping[str, Any] | None = None
    languages: Mapping[str, dict[str, Any]] | None = None
    sides: Mapping[str, str] | None = None
    source_prefix: str | None = None
    architecture: Mapping[str, Any] | None = None
    template: SourceTemplate | None = None
    search_defaults: Mapping[str, Any] | None = None
    calibration: Mapping[str, Any] | None = None
    terms: Mapping[str, Mapping[str, Mapping[str, str]]] | None = None

    @property
    def source(self) -> Tokenizer:
        """The source tokenizer, which encodes a translator's input."""
        return self.tokenizers[0]

    @property
    def target(self) -> Tokenizer:
        """The target tokenizer, whose ids the model predicts."""
        return self.tokenizers[-1]

    def with_template(self, ids: Sequence[int]) -> list[int]:
        """Return a source with its prefix and suffix tokens."""
        return (self.template or SourceTemplate()).wrap(ids)

    @property
    def direction_key(self) -> str:
        """A string that identifies the chosen translation direction: the ids of its prefix and suffix tokens."""
        return " ".join(map(str, self.with_template([])))

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the tokenizers. Vocabularies with equal fingerprints give every text the same ids."""
        return fingerprint(self.tokenizers)

    def to_json(self) -> str:
        """Serialise the vocabulary as one JSON object."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields["tokenizers"] = pack_tokenizers(self.tokenizers)
        return json.dumps({name: value for name, value in fields.items() if value is not None})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Rebuild a vocabulary from the output of `to_json`."""
        fields = json.loads(text)
        fields["tokenizers"] = unpack_tokenizers(fields["tokenizers"])
        return cls(**fields)


def pack_tokenizers(tokenizers: Sequence[Tokenizer]) -> list[dict[str, Any]]:
    """Return each tokenizer's description with its state, as values that JSON can hold."""
    return [tokenizer.describe() | {"state": tokenizer.state_dict()} for tokenizer in tokenizers]


def unpack_tokenizers(packed: list[dict[str, Any]]) -> list[Tokenizer]:
    """Rebuild the fitted tokenizers from the output of `pack_tokenizers`."""
    tokenizers = build(packed)
    for side, entry in enumerate(packed):
        tokenizers[side].load_state_dict(entry["state"])
        if "tags" in entry["state"]:
            tokenizers[side] = Tagged(tokenizers[side], **entry["state"]["tags"])
        if "columns" in entry["state"]:
            tokenizers[side] = Columns(tokenizers[side], **entry["state"]["columns"])
    return tokenizers


def fingerprint(tokenizers: Sequence[Tokenizer]) -> str:
    """Hash the tokenizers' settings and state, but not the path of a file that they were loaded from."""
    packed = [entry | {"init_args": entry["init_args"] | {"file": None}} for entry in pack_tokenizers(tokenizers)]
    return hashlib.sha256(json.dumps(packed, sort_keys=True).encode()).hexdigest()

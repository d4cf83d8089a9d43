"""The sections of a split: corpora of several language pairs, the same read backwards, or named sets."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lit_seq.data.cache import cached
from lit_seq.data.store import save_array
from lit_seq.data.training_text import BLANK, TrainingText, read_texts, source_hashes
from lit_seq.errors import UserError, require
from lit_seq.readers.corpus import PairCorpus
from lit_seq.readers.languages import offer_languages
from lit_seq.tokenization.frames import Direction
from lit_seq.tokenization.tokenizers import Tokenizer

_PAIR_KEYS = ("source", "target", "train", "valid", "test", "columns")
_EXTEND = "To add one, fine-tune with --extend_vocabulary true (in Python, lit_seq.extend_vocabulary)."


class Section(NamedTuple):
    """Corpora that are translated in one direction.

    Attributes:
        corpora: What is read.
        source: The sources' language, as the user named it.
        target: The targets'.
        name: The user's name for a validation or test set.
        is_reverse: Whether it is the section before it, read backwards.
    """

    corpora: Sequence[PairCorpus]
    source: str
    target: str
    name: str = ""
    is_reverse: bool = False

    @classmethod
    def of(cls, corpora: Sequence[PairCorpus], source: object, target: object, name: object = "") -> Self:
        """Make a section as it is given. Sides that have no names of their own are `source` and `target`."""
        require(
            re.fullmatch(r"[\w.-]*", str(name)), f"A set's name, {name!r}, may hold letters, digits, _, - and . only."
        )
        sides = ("source", "target") if source == target else (str(source), str(target))
        return cls(corpora, *sides, str(name))

    def reversed(self) -> "Section":
        """Return the same pairs in the other direction."""
        return Section([corpus.reversed() for corpus in self.corpora], self.target, self.source, self.name, True)

    @property
    def names_language(self) -> bool:
        """Whether `target` says more than which side it is."""
        return is_named(self.target)


def is_named(side: str) -> bool:
    """Whether what a side is called says more than which side it is."""
    return not (side in ("source", "target") or side.isdecimal())


def directions_of(
    sections: Sequence[Section], tokenizer: Tokenizer, sides: Mapping[str, str], prefix: str | None, split: str
) -> list[Direction]:
    """Return what a model is told of each section. A side that names no language has that of the model's `sides`."""
    if not (known := tokenizer.named_languages):
        is_one = len({each.target.casefold() for each in sections}) == 1
        require(is_one, f"This model translates into one language, and the {split} data has several. {_EXTEND}")
        return [Direction(source_prefix=prefix)] * len(sections)

    def languages(side: str, other: str, word: str) -> list[str]:
        names = [(getattr(each, side), other if each.is_reverse else side) for each in sections]
        found = tokenizer.match_languages([name if is_named(name) else sides.get(key, name) for name, key in names])
        if unknown := [name for name in found if name not in known]:
            raise UserError(
                f"This model translates {word} {offer_languages(unknown[0], known)}, and not {word} {unknown[0]!r}. "
                f"Name the language with --data.{side}. {_EXTEND}"
            )
        return found

    targets = languages("target", "source", "into")
    sources = languages("source", "target", "from") if tokenizer.names_source else [None] * len(sections)
    return [Direction(*pair, prefix) for pair in zip(targets, sources, strict=True)]


def check_pairs(pairs: Any) -> None:
    """Raise a `UserError` unless `pairs` is a list of language pairs, each with its corpora."""
    example = "{source: en, target: de, train: corpus/train, valid: corpus/valid}"
    is_list = isinstance(pairs, list | tuple) and pairs and all(isinstance(pair, Mapping) for pair in pairs)
    require(is_list, f"pairs must be a list of entries such as {example}.")
    for number, pair in enumerate(pairs, 1):
        place = f"Entry {number} of pairs"
        unknown = [repr(key) for key in pair if key not in _PAIR_KEYS]
        require(not unknown, f"{place} has {', '.join(unknown)}. The keys are {', '.join(_PAIR_KEYS)}.")
        for key in _PAIR_KEYS[:3]:
            require(pair.get(key) is not None, f"{place} has no {key}. An entry looks like {example}.")
        require(
            all(isinstance(name, str) and not name.isdecimal() for name in (pair["source"], pair["target"])),
            f"{place}: source and target must name languages. Put 'no' in quotes, and numbers in columns: [2, 1].",
        )
        columns = pair.get("columns", [1, 2])
        require(isinstance(columns, list | tuple) and len(columns) == 2, f"{place}: columns needs two, as in [2, 1].")
    with_valid = {pair.get("valid") is not None for pair in pairs}
    require(len(with_valid) == 1, "Give valid for every entry of pairs, or for none: then a part of each is held out.")


def score_prefixes(sections: Sequence[Section]) -> list[str]:
    """Return how each section's own scores are told from the others', such as `news`, `de-en` or `news_de-en`."""
    directions = [re.sub(r"[^\w.-]", "_", f"{each.source}-{each.target}") for each in sections]
    shown = directions if len(set(directions)) > 1 else [""] * len(sections)
    return ["_".join(filter(None, (each.name, name))) for each, name in zip(sections, shown, strict=True)]


def balance(sections: Sequence[Section], numbers: np.ndarray, temperature: float) -> np.ndarray:
    """Return how often each example is seen in an epoch, given the number of its section.

    A direction's share of the epoch follows its size to the power of 1 / `temperature` (Arivazhagan et al. 2019).
    """
    directions = [(each.source, each.target) for each in sections]
    direction = np.array([directions.index(each) for each in directions])[numbers]
    repeats = np.bincount(direction)[direction] ** (1 / temperature - 1)
    return repeats / repeats.mean()


class SectionedText(TrainingText):
    """Training text in several sections. No sentence of its held-out part is trained on, on any side of any pair."""

    def __init__(self, sections: Sequence[Section], hold_out: bool, seed: int, threads: int) -> None:
        super().__init__([corpus for each in sections for corpus in each.corpora], hold_out, False, seed, threads)
        self.sections = sections
        self.name = ", ".join(corpus.name for each in sections if not each.is_reverse for corpus in each.corpora)
        self._key.append(json.dumps([(len(each.corpora), each.is_reverse) for each in sections]))

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The section of every example, held out or not."""
        of_corpus = [number for number, each in enumerate(self.sections) for _ in each.corpora]
        return np.repeat(np.array(of_corpus, np.int16), self.sizes)

    @functools.cached_property
    def target_hashes(self) -> np.ndarray:
        """As `hashes`, for the targets."""

        def write(folder: Path) -> None:
            swapped: Iterator[Any] = ((target, source) for source, target, *_ in read_texts(self.corpora))
            save_array(folder / "hashes.npy", source_hashes(swapped, self.seed))

        return np.load(cached("targets", [self.digest, self.seed], write) / "hashes.npy", mmap_mode="r")

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return np.minimum(self.hashes, self.target_hashes)

    @functools.cached_property
    def validated(self) -> np.ndarray:
        parts: list[np.ndarray] = []
        for number, section in enumerate(self.sections):
            parts.append(parts[-1] if section.is_reverse else self._choose(self.hashes[self.numbers == number]))
        return np.concatenate(parts)

    @functools.cached_property
    def held_out(self) -> np.ndarray:
        if not self.hold_out:
            return self.validated
        sides = (self.hashes, self.target_hashes)
        sentences = np.fromiter(set(itertools.chain(*(side[self.validated] for side in sides))) - {BLANK}, np.uint64)
        return np.isin(sides[0], sentences) | np.isin(sides[1], sentences)

"""Examples as token ids, the transforms that vary them in each epoch, and their collation into a `Batch`."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.cache import save_array
from lit_seq.tokenization.tokenizers import EOS, SourceTemplate, Tokenizer

Augmenter = Callable[[list[int], list[int], int], tuple[list[int], list[int]]]
"""Given source ids, target ids and a seed, returns an augmented pair. Neither side includes `EOS`."""

BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_SPLITTING_ROUNDS = 3
AUGMENTATION_MARGIN = 6  # the tokens by which a pair may grow


class TokenStore:
    """Lines of ids, each ending in `EOS`. On disk the ids are memory-mapped, so ranks share one copy.

    Attributes:
        ids: The token ids of all lines, concatenated.
        lengths: Each line's length, its `EOS` included.
        counts: How often each id occurs.
    """

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, counts: np.ndarray, folder: Path | None = None) -> None:
        self.ids, self.lengths, self.counts = ids, lengths, counts
        self._folder = folder
        self._ends = np.cumsum(lengths, dtype=np.int64)

    @classmethod
    def of(cls, lines: Sequence[Sequence[int]], vocabulary: int) -> Self:
        """Build an in-memory store from encoded lines, appending `EOS` to each."""
        sizes = np.fromiter(map(len, lines), np.int32, len(lines))
        ids = np.insert(np.fromiter(itertools.chain.from_iterable(lines), id_type(vocabulary)), sizes.cumsum(), EOS)
        return cls(ids, sizes + 1, np.bincount(ids, minlength=vocabulary))

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Memory-map the store that `append_to` wrote in `folder`."""
        counts = np.load(folder / "counts.npy")
        ids = np.memmap(folder / "ids", id_type(len(counts)), mode="r")
        return cls(np.asarray(ids), np.fromfile(folder / "lengths", np.int32), counts, folder)

    def append_to(self, folder: Path) -> None:
        """Add these lines to the store in `folder`."""
        folder.mkdir(exist_ok=True)
        for name, values in (("ids", self.ids), ("lengths", self.lengths)):
            with (folder / name).open("ab") as file:
                file.write(values.tobytes())
        counts = folder / "counts.npy"
        save_array(counts, self.counts + (np.load(counts) if counts.exists() else 0))

    def __len__(self) -> int:
        return len(self.lengths)

    def __add__(self, other: "TokenStore") -> "TokenStore":
        ids, lengths = np.concatenate([self.ids, other.ids]), np.concatenate([self.lengths, other.lengths])
        return TokenStore(ids, lengths, self.counts + other.counts)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle an on-disk store as its path, so that a spawned rank memory-maps it instead of receiving a copy."""
        return (self.open, (self._folder,)) if self._folder else (type(self), (self.ids, self.lengths, self.counts))

    def line(self, row: int) -> list[int]:
        """Return the ids of one line, without its `EOS`."""
        return self.ids[self._ends[row] - self.lengths[row] : self._ends[row] - 1].tolist()

    def starts(self, rows: np.ndarray) -> np.ndarray:
        """Return where in `ids` the lines `rows` begin."""
        return self._ends[rows] - self.lengths[rows]

    def joined(self, rows: np.ndarray) -> np.ndarray:
        """Return the ids of the lines `rows`, concatenated."""
        lengths = self.lengths[rows].astype(np.int64)
        return self.ids[np.repeat(self._ends[rows] - lengths.cumsum(), lengths) + np.arange(lengths.sum())]

    def digest(self, rows: np.ndarray) -> str:
        """Hash the lines `rows`."""
        return hashlib.sha256(self.joined(rows).tobytes()).hexdigest()

    def positions(self, rows: np.ndarray, width: int) -> np.ndarray:
        """Return the indices (B, T) in `ids` of the first `width` tokens of the lines `rows`. Padding repeats `EOS`."""
        ends = self._ends[rows, None]
        return np.minimum(ends - self.lengths[rows, None] + np.arange(width), ends - 1)

    def padded(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the lines `rows` as ids (B, T) and their mask (B, T)."""
        lengths = self.lengths[rows, None]
        ids = self.ids[self.positions(rows, lengths.max())].astype(np.int64)
        return torch.from_numpy(ids), torch.from_numpy(np.arange(ids.shape[1]) < lengths)


def id_type(vocabulary: int) -> type[np.unsignedinteger]:
    """Return the type in which the ids of a vocabulary of this size are stored."""
    return np.uint16 if vocabulary <= 2**16 else np.uint32


@dataclass(frozen=True)
class Dataset:
    """Encoded lines or pairs. An example's *index* is its position in the stores, and its *row* that in the files.

    Attributes:
        stores: The ids of the lines, or of the sources and the targets.
        indices: The examples that are trained on or scored.
        rows: Each example's row. A reversed pair has the row of the original pair.
        max_length: Longer lines are cut to this many tokens, `EOS` included.
        repeats: How often each of `indices` is seen in an epoch, or None if each is seen once.
        subcorpora: Each pair's subcorpus (direction or named set), as an index into `templates` and `augmenters`.
        templates: The prefix and suffix tokens of each subcorpus's sources, which tell a model the direction.
        fields: Further columns, with a number or a text for each example.
        augmenters: The augmentation function of each subcorpus, or None.
        augmented: Whether each pair is augmented in this epoch.
        augment_seed: The random seed of this epoch's augmentation.
    """

    stores: Sequence[TokenStore]
    indices: np.ndarray
    rows: np.ndarray
    max_length: int = 2**31 - 1
    repeats: np.ndarray | None = None
    subcorpora: np.ndarray | None = None
    templates: Sequence[SourceTemplate] = ()
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    augmenters: Sequence[Augmenter | None] = ()
    augmented: np.ndarray | None = None
    augment_seed: int = 0

    def lengths(self, indices: np.ndarray) -> list[np.ndarray]:
        """Return, for each side, an upper bound on these examples' lengths after augmentation."""
        margin = 0 if self.augmented is None else np.int32(AUGMENTATION_MARGIN) * self.augmented[indices]
        return [(store.lengths[indices] + margin).clip(max=self.max_length) for store in self.stores]

    def __getitem__(self, index: int) -> Sequence[list[int]]:
        """Return each side's ids, without `EOS`. An augmentation that would outgrow its batch is skipped."""
        sides = [store.line(index)[: self.max_length - 1] for store in self.stores]
        if self.augmented is None or self.subcorpora is None or not self.augmented[index]:
            return sides
        augmenter = self.augmenters[self.subcorpora[index]]
        rewritten = augmenter(sides[0], sides[1], self.augment_seed + index) if augmenter else sides
        limit = min(max(map(len, sides)) + AUGMENTATION_MARGIN, self.max_length - 1)
        return rewritten if all(0 < len(ids) <= limit for ids in rewritten) else sides

    def collate(self, indices: np.ndarray) -> Batch:
        """Collate the examples into a batch. No indices give a dummy batch, which keeps the ranks synchronised."""
        if not len(indices):
            return dataclasses.replace(Batch.filler(len(self.stores) > 1), fields=self._fields(self.indices[:1]))
        examples = [self[index] for index in indices.tolist()]
        sources = None
        if self.subcorpora is not None:
            templates = [self.templates[subcorpus] for subcorpus in self.subcorpora[indices].tolist()]
            sources = [template.wrap(source) for template, (source, _) in zip(templates, examples, strict=True)]
        batch = Batch.of([[*sides[-1], EOS] for sides in examples], sources)
        batch.indices = indices.tolist()
        batch.rows = self.rows[indices].tolist()
        batch.fields = self._fields(indices)
        return batch

    def _fields(self, indices: np.ndarray) -> dict[str, Any]:
        return {
            name: values[indices].tolist() if values.dtype == object else torch.from_numpy(values[indices])
            for name, values in self.fields.items()
        }


Transform = Callable[[Dataset, np.random.Generator], Dataset]
"""Given a dataset and an epoch's random number generator, returns the dataset for that epoch."""


def augmentation(augmenters: Sequence[Augmenter | None], share: float) -> Transform:
    """Return a transform that marks a random `share` of the pairs, to be augmented when they are collated."""

    def transform(dataset: Dataset, random: np.random.Generator) -> Dataset:
        chosen = random.random(len(dataset.stores[0]), np.float32) < share
        seed = int(random.integers(2**62))
        return dataclasses.replace(dataset, augmenters=augmenters, augmented=chosen, augment_seed=seed)

    return transform


def subword_dropout(tokenizers: Sequence[Tokenizer | None], share: float) -> Transform:
    """Return a transform that splits a random `share` of the subwords, on each side whose tokenizer is not None.

    This follows BPE-dropout (Provilkov et al. 2020), but works on ids. SentencePiece's own sampling needs the text
    again, and cannot be seeded for each epoch.
    """
    tables = [None if tokenizer is None else _halves(tokenizer) for tokenizer in tokenizers]

    def transform(dataset: Dataset, random: np.random.Generator) -> Dataset:
        stores = [
            store if halves is None else _split_pieces(store, halves, share, random)
            for store, halves in zip(dataset.stores, tables, strict=True)
        ]
        return dataclasses.replace(dataset, stores=stores)

    return transform


def _halves(tokenizer: Tokenizer) -> np.ndarray:
    """Return the ids (V, 2) of the two commonest subwords into which each subword splits, or -1 if there are none."""
    ids = {token: index for index, token in enumerate(tokenizer.tokens) if index > 1 and not BYTE.fullmatch(token)}
    halves = np.full((len(tokenizer), 2), -1)
    for token, index in ids.items():
        splits = [(ids.get(token[:at], -1), ids.get(token[at:], -1)) for at in range(1, len(token))]
        halves[index] = min((split for split in splits if min(split) > 0), key=sum, default=(-1, -1))
    return halves


def _split_pieces(store: TokenStore, halves: np.ndarray, share: float, random: np.random.Generator) -> TokenStore:
    """Return the store with `share` of its subwords split in two. The halves may split again in later rounds."""
    ids = store.ids
    ends = store.lengths.cumsum() - 1
    divisible = halves[:, 0] > 0
    candidates = np.arange(len(ids))
    for _ in range(_SPLITTING_ROUNDS):
        chosen = candidates[divisible[ids[candidates]] & (random.random(len(candidates), np.float32) < share)]
        first, second = halves[ids[chosen]].T
        ids = np.insert(ids, chosen, first)
        ends = ends + np.searchsorted(chosen, ends)
        moved = chosen + np.arange(len(chosen))
        ids[moved + 1] = second
        candidates = np.stack([moved, moved + 1], 1).ravel()
    return TokenStore(ids, np.diff(ends, prepend=-1).astype(np.int32), store.counts)

"""The token ids of many lines, in one array."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lit_seq.special_ids import EOS


class TokenStore:
    """Lines of ids, each ending in `EOS`. On disk the ids are memory-mapped, so ranks share one copy.

    Attributes:
        ids: All lines, one after another.
        lengths: Each line's length, its `EOS` included.
        counts: How often each id occurs.
    """

    def __init__(self, ids: np.ndarray, lengths: np.ndarray, counts: np.ndarray, folder: Path | None = None) -> None:
        self.ids, self.lengths, self.counts, self._folder = ids, lengths, counts, folder
        self._ends = np.cumsum(lengths, dtype=np.int64)

    @classmethod
    def of(cls, lines: Sequence[Sequence[int]], vocabulary: int) -> Self:
        """Hold encoded lines in memory, adding their `EOS`."""
        sizes = np.fromiter(map(len, lines), np.int32, len(lines))
        ids = np.insert(np.fromiter(itertools.chain.from_iterable(lines), id_type(vocabulary)), sizes.cumsum(), EOS)
        return cls(ids, sizes + 1, np.bincount(ids, minlength=vocabulary))

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Map what `append_to` wrote."""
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
        """Let a spawned rank map the file itself, rather than receive a copy."""
        return (self.open, (self._folder,)) if self._folder else (type(self), (self.ids, self.lengths, self.counts))

    def line(self, row: int) -> list[int]:
        """Return the ids of one line, without its `EOS`."""
        return self.ids[self._ends[row] - self.lengths[row] : self._ends[row] - 1].tolist()

    def starts(self, rows: np.ndarray) -> np.ndarray:
        """Return where in `ids` the lines `rows` begin."""
        return self._ends[rows] - self.lengths[rows]

    def places(self, rows: np.ndarray, width: int) -> np.ndarray:
        """Return where in `ids` the first `width` tokens (B, T) of the lines `rows` are. Padding repeats the `EOS`."""
        ends = self._ends[rows, None]
        return np.minimum(ends - self.lengths[rows, None] + np.arange(width), ends - 1)

    def padded(self, rows: np.ndarray, most: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the lines `rows` as ids (B, T) and their mask (B, T), each cut to `most` tokens with its `EOS`."""
        lengths = self.lengths[rows, None].clip(max=most or np.iinfo(np.int32).max)
        ids = self.ids[self.places(rows, lengths.max())].astype(np.int64)
        if most:
            ids[:, -1] = EOS
        return torch.from_numpy(ids), torch.from_numpy(np.arange(ids.shape[1]) < lengths)


def save_array(path: Path, array: np.ndarray) -> None:
    """`np.save`, which on its own reports a full disk without the system's cause."""
    np.save(content := io.BytesIO(), array)
    path.write_bytes(content.getbuffer())


def id_type(vocabulary: int) -> type[np.unsignedinteger]:
    """Return the type in which the ids of a vocabulary of this size are stored."""
    return np.uint16 if vocabulary <= 2**16 else np.uint32

"""Training pairs of which some are rewritten, anew in each epoch, as their batch is made."""

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
from torch import Tensor

from lit_seq.batch import pad
from lit_seq.data.store import TokenStore
from lit_seq.special_ids import EOS

_ROOM = 6  # the tokens by which a pair may grow


class Augmenter(Protocol):
    """What a task offers, as its `augmenter(language)`, to have its training pairs varied."""

    def __call__(self, source: list[int], target: list[int], seed: int) -> tuple[list[int], list[int]]:
        """Return another form of a pair, which depends on these arguments alone. No line has its end."""


def augment(
    stores: list[TokenStore],
    augmenter_of: Callable[[int], Augmenter | None],
    share: float,
    longest: int,
    random: np.random.Generator,
) -> list[TokenStore]:
    """Return stores that rewrite `share` of the pairs when they are read, and whose lengths leave room for that."""
    is_chosen, seed = random.random(len(stores[0]), np.float32) < share, int(random.integers(2**62))
    lengths = [store.lengths + np.int32(_ROOM) * is_chosen for store in stores]

    @functools.lru_cache(maxsize=4096)  # a batch asks for one side, and then for the other
    def read(row: int) -> list[list[int]]:
        pair = [store.line(row)[: longest - 1] for store in stores]
        if is_chosen[row] and (augmenter := augmenter_of(row)):
            varied = augmenter(pair[0], pair[1], seed + row)
            if all(0 < len(ids) < min(longest, max(lengths[0][row], lengths[1][row])) for ids in varied):
                return list(varied)
        return pair

    class Side(TokenStore):
        def __init__(self, side: int) -> None:
            self._side, self.lengths = side, lengths[side]

        def padded(self, rows: np.ndarray, most: int | None = None) -> tuple[Tensor, Tensor]:
            return pad([[*read(row)[self._side], EOS] for row in rows.tolist()])

    return [Side(0), Side(1)]

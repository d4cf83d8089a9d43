"""The competence curriculum: Platanios et al. 2019, "Competence-based Curriculum Learning for NMT"."""

import math
from typing import Literal

import numpy as np

from lit_seq.data.store import TokenStore
from lit_seq.errors import require, require_choice, require_positive
from lit_seq.part import Part


class Competence(Part):
    """Trains on the easiest examples first, and on a growing share of them until all take part.

    Args:
        difficulty: A source's `length`, or its `rarity`: the sum of its tokens' negative log frequencies.
        steps: The step from which all examples take part.
        start: The share that takes part in the first step.
    """

    def __init__(self, difficulty: Literal["length", "rarity"] = "rarity", steps: int = 1000, start: float = 0.01):
        require_choice("difficulty", difficulty, "length", "rarity")
        require_positive(steps=steps)
        require(0 < start <= 1, f"start is a share above 0 and at most 1, but is {start}.")
        self.difficulty, self.steps, self.start = difficulty, steps, start

    def share(self, step: int) -> float:
        """Return the competence: the share of the examples that may be drawn after `step` steps."""
        return min(1.0, math.sqrt(step * (1 - self.start**2) / self.steps + self.start**2))

    def difficulties(self, store: TokenStore) -> np.ndarray:
        """Return a number for each line, greater for a harder one."""
        if self.difficulty == "length":
            return store.lengths
        surprisal = -np.log(store.counts.clip(min=1) / len(store.ids)).astype(np.float32)
        return np.add.reduceat(surprisal[store.ids], store.lengths.cumsum() - store.lengths)

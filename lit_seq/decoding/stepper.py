"""All that search sees of a model."""

from typing import Protocol

from torch import Tensor


class Stepper(Protocol):
    """A model in the middle of writing K hypotheses for each of B sentences. It starts with K = 1."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read each hypothesis's latest token (B * K,), and return the log-probabilities (B * K, V) of the next.

        The caller may change the result in place.
        """

    def select(self, rows: Tensor) -> None:
        """Go on with these rows (B', K') of the last step. A line of `rows` comes from one sentence, in order."""

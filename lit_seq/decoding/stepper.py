"""All that search sees of a model."""

from typing import Protocol, Self, runtime_checkable

from torch import Tensor


class Stepper(Protocol):
    """A model in the middle of writing K hypotheses for each of B sentences. It starts with K = 1."""

    def step(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        """Read each hypothesis's latest token (B * K,), and return the log-probabilities (N, V) of the next.

        They are those of the `rows` (N,) that are still open; by default of all. The caller may change them in place.
        """

    def select(self, rows: Tensor) -> None:
        """Go on with these rows (B', K') of the last step. A line of `rows` comes from one sentence, in order."""


@runtime_checkable
class Joinable(Protocol):
    """A `Stepper` whose batch can be refilled."""

    def join(self, other: Self) -> None:
        """Take over the sentences of one that has made as many steps. They follow this one's own."""

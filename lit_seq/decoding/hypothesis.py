"""What a search finds, and how that is ranked."""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

N = TypeVar("N", float, "Tensor")


class Hypothesis(NamedTuple):
    """A finished line.

    Attributes:
        ids: Its tokens, without the end of line.
        log_prob: Their log-probability, the end of line included.
        score: What hypotheses are ranked by: `log_prob` over the `LengthPenalty` of its length with the end of line.
    """

    ids: list[int]
    log_prob: float
    score: float


class LengthPenalty(NamedTuple):
    """What a log-probability is divided by: `((offset + length) / (offset + 1)) ** power`."""

    power: float = 1.0
    offset: float = 0.0

    def __call__(self, length: N) -> N:
        return ((self.offset + length) / (self.offset + 1)) ** self.power

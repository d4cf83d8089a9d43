"""Learning-rate schedules. They follow the run's budget, which torch's schedulers cannot do when it is a time."""

from abc import ABC, abstractmethod
from typing import Any

from lit_seq.errors import require, require_positive
from lit_seq.spec import Part


class Schedule(Part, ABC):
    """How the learning rate changes over a run.

    Args:
        passes: Without a budget in steps or epochs, the run ends after this many passes over the data at most.
    """

    def __init__(self, passes: float) -> None:
        require_positive(passes=passes)
        self.passes = passes

    @abstractmethod
    def factor(self, progress: float, step: int) -> float:
        """Return the share of the peak rate for step number `step`, when `progress` of the budget is spent."""

    def observe(self, val_loss: float) -> None:
        """Take note of a validation during training."""

    def state_dict(self) -> dict[str, Any]:
        """Return what `observe` has learned, as plain values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what `state_dict` returned."""
        vars(self).update({name: state[name] for name in self.state_dict() if name in state})


class Linear(Schedule):
    """Rises in a line to the peak, stays there, and falls in a line to zero at the end of the budget.

    Args:
        warmup: The share of the budget spent rising.
        decay: The share spent falling.
        passes: Without a budget in steps or epochs, the run ends after this many passes over the data at most.
    """

    def __init__(self, warmup: float = 0.05, decay: float = 0.9, passes: float = 40) -> None:
        super().__init__(passes)
        require(0 <= warmup <= 1 and 0 <= decay <= 1, "warmup and decay are shares of the budget, from 0 to 1.")
        self.warmup, self.decay = warmup, decay

    def factor(self, progress: float, step: int) -> float:
        rising = progress / self.warmup if self.warmup else 1.0
        falling = (1 - progress) / self.decay if self.decay else 1.0
        return max(0.0, min(1.0, rising, falling))

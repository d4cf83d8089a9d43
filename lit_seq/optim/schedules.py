"""Learning-rate schedules. They follow the run's budget, which torch's schedulers cannot do when it is a time."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Any

import torch

from lit_seq.errors import UserError, require, require_not_negative, require_positive
from lit_seq.optim.by_path import find_subclass
from lit_seq.part import Part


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
    """

    def __init__(self, warmup: float = 0.05, decay: float = 0.9, passes: float = 40) -> None:
        super().__init__(passes)
        require(0 <= warmup <= 1 and 0 <= decay <= 1, "warmup and decay are shares of the budget, from 0 to 1.")
        self.warmup, self.decay = warmup, decay

    def factor(self, progress: float, step: int) -> float:
        rising = progress / self.warmup if self.warmup else 1.0
        falling = (1 - progress) / self.decay if self.decay else 1.0
        return max(0.0, min(1.0, rising, falling))


class Cosine(Schedule):
    """Rises in a line to the peak, and falls along half a cosine until the end of the budget.

    Args:
        warmup: The share of the budget spent rising.
        floor: The share of the peak that is left at the end.
    """

    def __init__(self, warmup: float = 0.05, floor: float = 0.0, passes: float = 40) -> None:
        super().__init__(passes)
        require(0 <= warmup < 1 and 0 <= floor <= 1, "warmup and floor are shares, from 0 to 1.")
        self.warmup, self.floor = warmup, floor

    def factor(self, progress: float, step: int) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        height = (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return self.floor + (1 - self.floor) * height


class InverseSqrt(Schedule):
    """Rises in a line to the peak, and falls with the inverse square root of the step (Vaswani et al. 2017).

    Args:
        warmup_steps: The step of the peak.
    """

    def __init__(self, warmup_steps: int = 400, passes: float = 40) -> None:
        super().__init__(passes)
        require_positive(warmup_steps=warmup_steps)
        self.warmup_steps = warmup_steps

    def factor(self, progress: float, step: int) -> float:
        return min(step / self.warmup_steps, (self.warmup_steps / step) ** 0.5)


class Plateau(Schedule):
    """Keeps the rate until the validation loss fails to improve, and then divides it.

    Args:
        divisor: What the rate is divided by.
        patience: The validations without a new best that are let pass first.
        warmup_steps: The steps spent rising to the peak.
    """

    def __init__(self, divisor: float = 4.0, patience: int = 0, warmup_steps: int = 0, passes: float = 40) -> None:
        super().__init__(passes)
        require(divisor >= 1, f"divisor must be 1 or more, but is {divisor}.")
        require_not_negative(patience=patience, warmup_steps=warmup_steps)
        self.divisor, self.patience, self.warmup_steps = divisor, patience, warmup_steps
        self.best, self.waited, self.level = math.inf, 0, 1.0

    def factor(self, progress: float, step: int) -> float:
        return self.level * min(1, step / max(self.warmup_steps, 1))

    def observe(self, val_loss: float) -> None:
        self.best, self.waited = min(val_loss, self.best), 0 if val_loss < self.best else self.waited + 1
        if self.waited > self.patience:
            self.level, self.waited = self.level / self.divisor, 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited, "level": self.level}


class TorchSchedule(Schedule):
    """Any torch scheduler that needs only the step. It drives a rate of 1, which then multiplies the optimizer's.

    Args:
        path: Its class, such as `torch.optim.lr_scheduler.StepLR`.
        arguments: Its arguments, in optimizer steps.
    """

    def __init__(self, path: str, arguments: dict[str, Any] | None = None, passes: float = 40) -> None:
        super().__init__(passes)
        require(not path.endswith("ReduceLROnPlateau"), "ReduceLROnPlateau needs validations. Use lit_seq.Plateau.")
        self.path, self.arguments = path, arguments or {}
        self._scheduler: Any = None

    def factor(self, progress: float, step: int) -> float:
        try:
            if self._scheduler is None or self._scheduler.last_epoch >= step:
                driven = torch.optim.SGD([torch.zeros(())], lr=1.0)
                self._scheduler = find_subclass(self.path, torch.optim.lr_scheduler.LRScheduler)(
                    driven, **self.arguments
                )
            with warnings.catch_warnings(action="ignore"):  # that the driven optimizer never steps
                while self._scheduler.last_epoch < step - 1:  # a resumed run catches up here
                    self._scheduler.step()
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path} cannot be used: {error}") from None
        return self._scheduler.get_last_lr()[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scheduler": None}

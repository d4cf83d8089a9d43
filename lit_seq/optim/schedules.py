"""Learning-rate schedules. They follow the run's budget, which torch's schedulers cannot do when it is a time."""

import math
import warnings
from abc import ABC, abstractmethod
from typing import Annotated, Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from lit_seq.errors import UserError, require
from lit_seq.optim.optimizers import find_subclass
from lit_seq.part import Fraction, NonNegative, Part, Positive, Range

_UpToOne = Annotated[float, Range(ge=0, le=1)]


class Schedule(Part, ABC):
    """How the learning rate changes over a run.

    Args:
        passes: The run's length in epochs if neither `max_steps` nor `max_epochs` is set. `max_time` may end it sooner.
            A run of this kind is given at least 1,000 steps, and without `max_time` at most 100,000.
    """

    def __init__(self, passes: Positive[float]) -> None:
        self.passes = passes

    @abstractmethod
    def factor(self, progress: float, step: int) -> float:
        """Return the fraction of the peak rate for step number `step`, when `progress` of the budget is spent."""

    def observe(self, val_loss: float) -> None:
        """Record the loss of a validation during training."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state that `observe` has accumulated, as plain values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        vars(self).update({name: state[name] for name in self.state_dict() if name in state})


class Linear(Schedule):
    """Linear warm-up to the peak, a constant rate, and linear decay to zero at the end of the budget.

    Args:
        warmup: The fraction of the budget spent on warm-up.
        decay: The fraction of the budget spent on decay.
    """

    def __init__(self, warmup: _UpToOne = 0.05, decay: _UpToOne = 0.9, passes: float = 40) -> None:
        super().__init__(passes)
        self.warmup = warmup
        self.decay = decay

    def factor(self, progress: float, step: int) -> float:
        rising = progress / self.warmup if self.warmup else 1.0
        falling = (1 - progress) / self.decay if self.decay else 1.0
        return max(0.0, min(1.0, rising, falling))


class Cosine(Schedule):
    """Linear warm-up to the peak, and cosine decay until the end of the budget.

    Args:
        warmup: The fraction of the budget spent on warm-up.
        floor: The final learning rate, as a fraction of the peak.
    """

    def __init__(self, warmup: Fraction = 0.05, floor: _UpToOne = 0.0, passes: float = 40) -> None:
        super().__init__(passes)
        self.warmup = warmup
        self.floor = floor

    def factor(self, progress: float, step: int) -> float:
        if progress < self.warmup:
            return progress / self.warmup
        height = (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return self.floor + (1 - self.floor) * height


class InverseSqrt(Schedule):
    """Linear warm-up to the peak, and decay with the inverse square root of the step (Vaswani et al. 2017).

    Args:
        warmup_steps: The number of warm-up steps, after which the learning rate peaks.
    """

    def __init__(self, warmup_steps: Positive[int] = 400, passes: float = 40) -> None:
        super().__init__(passes)
        self.warmup_steps = warmup_steps

    def factor(self, progress: float, step: int) -> float:
        return min(step / self.warmup_steps, (self.warmup_steps / step) ** 0.5)


class Plateau(Schedule):
    """Reduce on plateau: divides the learning rate whenever the validation loss stops improving.

    Args:
        divisor: The number by which the learning rate is divided at each plateau.
        patience: How many validations in a row may fail to improve without lowering the learning rate.
        warmup_steps: The steps of linear warm-up.
    """

    def __init__(
        self,
        divisor: Annotated[float, Range(ge=1)] = 4.0,
        patience: NonNegative[int] = 0,
        warmup_steps: NonNegative[int] = 0,
        passes: float = 40,
    ) -> None:
        super().__init__(passes)
        self.divisor = divisor
        self.patience = patience
        self.warmup_steps = warmup_steps
        self.best = math.inf
        self.waited = 0
        self.level = 1.0

    def factor(self, progress: float, step: int) -> float:
        return self.level * min(1, step / max(self.warmup_steps, 1))

    def observe(self, val_loss: float) -> None:
        self.waited = 0 if val_loss < self.best else self.waited + 1
        self.best = min(val_loss, self.best)
        if self.waited > self.patience:
            self.level /= self.divisor
            self.waited = 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited, "level": self.level}


class TorchSchedule(Schedule):
    """Wraps a step-based torch scheduler. It runs on a base rate of 1, and its output multiplies the peak rate.

    Args:
        path: The scheduler's class, such as `torch.optim.lr_scheduler.StepLR`.
        arguments: The scheduler's keyword arguments. Durations count optimizer steps, not epochs.
    """

    def __init__(self, path: str, arguments: dict[str, Any] | None = None, passes: float = 40) -> None:
        super().__init__(passes)
        require(not path.endswith("ReduceLROnPlateau"), "ReduceLROnPlateau needs validations. Use lit_seq.Plateau.")
        self.path = path
        self.arguments = arguments or {}
        self._scheduler: Any = None

    def factor(self, progress: float, step: int) -> float:
        try:
            if self._scheduler is None or self._scheduler.last_epoch >= step:
                driven = torch.optim.SGD([torch.zeros(())], lr=1.0)
                self._scheduler = find_subclass(self.path, LRScheduler)(driven, **self.arguments)
            with warnings.catch_warnings(action="ignore"):  # torch warns that the dummy optimizer never steps
                while self._scheduler.last_epoch < step - 1:  # a resumed run catches up here
                    self._scheduler.step()
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.path} cannot be used: {error}") from None
        return self._scheduler.get_last_lr()[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scheduler": None}

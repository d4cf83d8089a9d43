"""Adaptive computation time (Graves 2016): each position decides how many steps it takes."""

from typing import Literal

import torch
from torch import Tensor

from lit_seq.errors import require, require_choice, require_not_negative
from lit_seq.part import Part


class Halting(Part):
    """How a `UniversalTransformer` halts. A position still running at the last step is made to halt there.

    Args:
        rule: The output is the weighted sum of the steps (`accumulated`), or moves towards each step by its weight
            (`basic`, as in tensor2tensor).
        threshold: A position halts once its halting probabilities sum to more than this.
        cost: The weight of the ponder cost, which is the depth plus the last step's weight.
    """

    def __init__(
        self, rule: Literal["accumulated", "basic"] = "accumulated", threshold: float = 0.99, cost: float = 0.01
    ) -> None:
        require_choice("rule", rule, "accumulated", "basic")
        require(0 < threshold <= 1, f"threshold must be above 0 and at most 1, but is {threshold}.")
        require_not_negative(cost=cost)
        self.rule, self.threshold, self.cost = rule, threshold, cost


class Ponder:
    """The halting of N positions, step by step.

    Attributes:
        output: (N, D) The mixture of the steps so far.
        running: (N, 1) Which positions take the next step.
        depth: (N, 1) The steps that each has taken.
        remainder: (N, 1) The weight of its last step, once it has halted.
    """

    def __init__(self, halting: Halting, like: Tensor) -> None:
        self._halting, self.output = halting, torch.zeros_like(like)
        self._total = self.depth = self.remainder = like.new_zeros(len(like), 1)
        self.running = torch.ones_like(self.depth, dtype=torch.bool)

    def step(self, probability: Tensor, hidden: Tensor, last: bool) -> None:
        """Take in a step's halting probabilities (N, 1) and its states (N, D)."""
        halts = self.running & ((self._total + probability > self._halting.threshold) | last)
        weight = torch.where(halts, 1 - self._total, probability) * self.running
        self.output = self.output + weight * (hidden - self.output if self._halting.rule == "basic" else hidden)
        self._total, self.remainder = self._total + weight, self.remainder + weight * halts
        self.depth, self.running = self.depth + self.running, self.running & ~halts

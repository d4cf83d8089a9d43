"""A cache of keys and values that the hypotheses of a sentence share."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class BeamCache:
    """One layer's cache during one step.

    Attributes:
        room: (2, B, H, most steps * K, D / H) Keys and values. Step t fills the places from t * K on.
        ancestors: (B, K, steps * K) The places that each hypothesis sees, those of this step included.
    """

    room: Tensor
    ancestors: Tensor

    @property
    def length(self) -> int:
        """The steps before this one."""
        return self.ancestors.shape[2] // self.ancestors.shape[1] - 1

    def extend(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write this step's keys and values (B, H, K, D / H), and return all so far."""
        _, beams, end = self.ancestors.shape
        keys, values = self.room[:, :, :, :end]
        keys[:, :, -beams:], values[:, :, -beams:] = key, value
        return keys, values

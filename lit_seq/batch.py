"""What a DataModule hands to a task.

Shapes, here and everywhere: B batch, S source length, T target length, D width, H heads, V vocabulary, K beams,
N flattened rows. A mask is boolean, and True marks a real token.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lit_seq.special_ids import EOS
from lit_seq.special_ids import UNK as UNK


class Example(NamedTuple):
    """A line of text, its place in its file counted from 0, and its reference translations if it has any."""

    number: int
    text: str
    references: tuple[str, ...] = ()


class StepSize(NamedTuple):
    """The target tokens and the examples in all the batches that one rank accumulates for an optimizer step."""

    tokens: int
    examples: int


@dataclass
class Batch:
    """Tokens to predict, and what they are predicted from.

    Attributes:
        inputs: (B, T) The token before each target.
        targets: (B, T)
        mask: (B, T) The targets that count. A batch that only keeps ranks in step has none.
        tokens: How many count, known without asking the device.
        source: (B, S), for pairs.
        source_mask: (B, S), for pairs.
        rows: Which examples of the corpus these are, unless they are running text.
        examples: The text itself, in evaluation.
        stream: For running text, which of a rank's sets of columns this is. Each has its own state.
        continues: Whether the stream's last batch ended where this one starts.
        goes_on: Whether its next batch will start where this one ends.
        rate: Multiplies the learning rate of its step.
        step_size: In training, the size of this rank's part of the step, unless all batches are of one size.
    """

    inputs: Tensor
    targets: Tensor
    mask: Tensor
    tokens: int
    source: Tensor | None = None
    source_mask: Tensor | None = None
    rows: Sequence[int] = ()
    examples: Sequence[Example] = ()
    stream: int = 0
    continues: bool = False
    goes_on: bool = False
    rate: float = 1.0
    step_size: StepSize | None = None

    @classmethod
    def of(cls, targets: Sequence[Sequence[int]], sources: Sequence[Sequence[int]] | None = None) -> Self:
        """Pad whole lines, each of which already ends in `EOS`."""
        return cls.padded(pad(targets), None if sources is None else pad(sources))

    @classmethod
    def padded(cls, target: tuple[Tensor, Tensor], source: tuple[Tensor, Tensor] | None = None) -> Self:
        """Make a batch of whole lines from each side's ids and mask."""
        ids, mask = target
        inputs = torch.nn.functional.pad(ids[:, :-1], (1, 0), value=EOS)
        return cls(inputs, ids, mask, int(mask.numpy(force=True).sum()), *(source or (None, None)))

    @classmethod
    def filler(cls, paired: bool) -> Self:
        """Make a batch in which nothing counts, for a rank that has run out of examples."""
        batch = cls.of([[EOS]], [[EOS]] if paired else None)
        return dataclasses.replace(batch, mask=~batch.mask, tokens=0)

    def filled_to(self, rows: int, length: int) -> Self:
        """Pad both sides to this shape. A new row has one source token, since attention to none would give NaN."""
        batch = dataclasses.replace(self)
        for name, tensor in self._tensors().items():
            room = (0, length - tensor.shape[1], 0, rows - len(tensor))
            setattr(batch, name, torch.nn.functional.pad(tensor, room))
        if batch.source_mask is not None:
            batch.source_mask[:, 0] = True
        return batch

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        """Move the tensors. Lightning calls this."""
        return dataclasses.replace(
            self, **{name: value.to(device, non_blocking=non_blocking) for name, value in self._tensors().items()}
        )

    def pin_memory(self) -> Self:
        """Put the tensors where a GPU can copy them from without waiting."""
        return dataclasses.replace(self, **{name: value.pin_memory() for name, value in self._tensors().items()})

    def _tensors(self) -> dict:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}


def pad(lines: Sequence[Sequence[int]], width: int = 0) -> tuple[Tensor, Tensor]:
    """Return the ids (B, T), filled on the right to `width` at least, and their mask (B, T)."""
    lengths = np.array([len(line) for line in lines])
    mask = np.arange(max(width, lengths.max())) < lengths[:, None]
    ids = np.full(mask.shape, EOS, dtype=np.int64)
    ids[mask] = np.concatenate(lines)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def unpad(ids: Tensor, mask: Tensor) -> list[list[int]]:
    """Undo `pad`."""
    return [line[:length] for line, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]

"""What a DataModule hands to a task.

Shapes, here and everywhere: B batch, S source length, T target length, D width, H heads, V vocabulary, K beams,
N flattened rows. A mask is boolean, and True marks a real token.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lit_seq.kernels.paths import to_device
from lit_seq.tokenization.tokenizers import EOS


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
        rows: Each example's place among those of its split as they were read, from 0. Running text has none.
        indices: Each example's place in the DataModule's token stores.
        fields: The columns that the DataModule's `fields` names: a tensor (B,) of numbers, or a list of texts.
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
    indices: Sequence[int] = ()
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, targets: Sequence[Sequence[int]], sources: Sequence[Sequence[int]] | None = None) -> Self:
        """Pad whole lines, each of which already ends in `EOS`."""
        ids, mask = pad(targets)
        inputs = torch.nn.functional.pad(ids[:, :-1], (1, 0), value=EOS)
        return cls(inputs, ids, mask, sum(map(len, targets)), *((None, None) if sources is None else pad(sources)))

    @classmethod
    def filler(cls, paired: bool) -> Self:
        """Make a batch in which nothing counts, for a rank that has run out of examples."""
        batch = cls.of([[EOS]], [[EOS]] if paired else None)
        return dataclasses.replace(batch, mask=~batch.mask, tokens=0)

    def filled_to(self, rows: int, length: int, source_margin: int = 0) -> Self:
        """Pad both sides to this shape. A new row has one source token, since attention to none would give NaN."""

        def fill(tensor: Tensor, width: int) -> Tensor:
            return torch.nn.functional.pad(tensor, (0, width - tensor.shape[1], 0, rows - len(tensor)))

        batch = dataclasses.replace(self)
        batch.inputs, batch.targets, batch.mask = (
            fill(part, length) for part in (self.inputs, self.targets, self.mask)
        )
        if self.source is not None and self.source_mask is not None:
            batch.source = fill(self.source, length + source_margin)
            batch.source_mask = fill(self.source_mask, length + source_margin)
            batch.source_mask[:, 0] = True
        return batch

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        """Move the tensors. Lightning calls this without `non_blocking`, so a copy to a GPU never blocks."""
        return self._map(lambda tensor: to_device(tensor, device))

    def pin_memory(self) -> Self:
        """Put the tensors where a GPU can copy them from without waiting."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(values: dict[str, Any]) -> dict[str, Any]:
            return {name: change(value) if isinstance(value, Tensor) else value for name, value in values.items()}

        batch = copy.copy(self)
        vars(batch).update(changed(vars(self)), fields=changed(self.fields))
        return batch


def pad(lines: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Return the ids (B, T), filled on the right, and their mask (B, T)."""
    lengths = np.array([len(line) for line in lines])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, EOS, dtype=np.int64)
    ids[mask] = np.concatenate(lines)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def unpad(ids: Tensor, mask: Tensor) -> list[list[int]]:
    """Undo `pad`."""
    return [line[:length] for line, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]

"""The `Batch` that a DataModule hands to a task, and padding.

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

from lit_seq.kernels.dispatch import to_device
from lit_seq.tokenization.tokenizers import EOS


class Example(NamedTuple):
    """A line of text, its line number counted from 0, and its reference translations if it has any."""

    number: int
    text: str
    references: tuple[str, ...] = ()


class StepSize(NamedTuple):
    """The target tokens and the examples in all the batches that one rank accumulates for an optimizer step."""

    tokens: int
    examples: int


@dataclass
class Batch:
    """A padded batch of target tokens, with the inputs and any source from which they are predicted.

    Attributes:
        inputs: (B, T) The token before each target.
        targets: (B, T) The token ids to predict.
        mask: (B, T) True at real targets. All False in a filler batch, which only keeps the ranks in step.
        tokens: The number of real targets, as an int, so that reading it needs no GPU sync.
        source: (B, S) The source token ids, for sentence pairs.
        source_mask: (B, S) True at real source tokens, for sentence pairs.
        rows: Each example's row number in its split as read from the files, from 0. Empty for contiguous text.
        indices: Each example's index in the DataModule's token stores.
        fields: The columns that the DataModule's `fields` names: a tensor (B,) of numbers, or a list of texts.
        examples: The raw text of each example, in evaluation.
        stream: For contiguous text, which of this rank's BPTT streams the batch is from. Each has its own state.
        continues: Whether the stream's previous batch ended where this one starts.
        has_next: Whether the stream's next batch will start where this one ends.
        rate: A factor on the learning rate of this batch's optimizer step.
        step_size: In training, this rank's tokens and examples in the optimizer step. None if all batches are equal.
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
    has_next: bool = False
    rate: float = 1.0
    step_size: StepSize | None = None
    indices: Sequence[int] = ()
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, targets: Sequence[Sequence[int]], sources: Sequence[Sequence[int]] | None = None) -> Self:
        """Build a padded batch from lines of token ids, each of which already ends in `EOS`."""
        ids, mask = pad(targets)
        inputs = torch.nn.functional.pad(ids[:, :-1], (1, 0), value=EOS)
        source, source_mask = (None, None) if sources is None else pad(sources)
        return cls(inputs, ids, mask, sum(map(len, targets)), source, source_mask)

    @classmethod
    def filler(cls, paired: bool) -> Self:
        """Make a fully masked dummy batch, for a rank that has run out of examples."""
        batch = cls.of([[EOS]], [[EOS]] if paired else None)
        return dataclasses.replace(batch, mask=~batch.mask, tokens=0)

    def filled_to(self, rows: int, length: int, source_margin: int = 0) -> Self:
        """Pad source and target to a fixed shape. A new row has one source token, or attention would give NaN."""

        def fill(tensor: Tensor, width: int) -> Tensor:
            return torch.nn.functional.pad(tensor, (0, width - tensor.shape[1], 0, rows - len(tensor)))

        batch = dataclasses.replace(self)
        batch.inputs = fill(self.inputs, length)
        batch.targets = fill(self.targets, length)
        batch.mask = fill(self.mask, length)
        if self.source is not None and self.source_mask is not None:
            batch.source = fill(self.source, length + source_margin)
            batch.source_mask = fill(self.source_mask, length + source_margin)
            batch.source_mask[:, 0] = True
        return batch

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        """Move the tensors to `device`. A copy to a GPU is always non-blocking, since Lightning omits that flag."""
        return self._map(lambda tensor: to_device(tensor, device))

    def pin_memory(self) -> Self:
        """Return the batch in pinned memory, for asynchronous copies to a GPU."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(values: dict[str, Any]) -> dict[str, Any]:
            return {name: change(value) if isinstance(value, Tensor) else value for name, value in values.items()}

        batch = copy.copy(self)
        vars(batch).update(changed(vars(self)), fields=changed(self.fields))
        return batch


def pad(lines: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Return the ids (B, T), padded on the right with `EOS`, and their mask (B, T)."""
    lengths = np.array([len(line) for line in lines])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, EOS, dtype=np.int64)
    ids[mask] = np.concatenate(lines)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def unpad(ids: Tensor, mask: Tensor) -> list[list[int]]:
    """Return each row of `ids` (B, T) as a list, without its padding."""
    return [line[:length] for line, length in zip(ids.tolist(), mask.sum(1).tolist(), strict=True)]

"""What a language model makes of lines, token by token."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.data.plan import length_batches
from lit_seq.kernels.cross_entropy import row_chunks
from lit_seq.language_model.composed import reading_parts
from lit_seq.networks.modes import inference
from lit_seq.networks.state import State
from lit_seq.special_ids import EOS
from lit_seq.tasks.next_token import warn_of_unknown
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

_TOKENS_AT_ONCE = 4096


class Reading(NamedTuple):
    """A line, its ids with the end of line, and for each of those (T,) what the model predicted, in nats.

    Attributes:
        log_probs: The token's log-probability.
        entropies: The entropy of the prediction.
        uniformities: The mean log-probability over the vocabulary, which is greatest for a uniform prediction.
        spaced: The log-probability of any token that starts with a space, or ends the line.
        unspaced: That of any other token, or the end of the line.
    """

    text: str
    ids: list[int]
    log_probs: Tensor
    entropies: Tensor
    uniformities: Tensor
    spaced: Tensor
    unspaced: Tensor

    def anomaly(self) -> dict[str, float]:
        """Return the two anomaly scores of Hendrycks et al. (2019). Both are higher for stranger text."""
        return {"nll": -self.log_probs.mean().item(), "uniformity": self.uniformities.mean().item()}


def line_break(vocabulary: Vocabulary) -> int:
    """Return the id that a model expects between two lines of a text."""
    return EOS if vocabulary.running else vocabulary.target.line_break


@functools.lru_cache(maxsize=4)
def spaced_ids(tokenizer: Tokenizer) -> Tensor:
    """Return which ids (V,) start with white space when they follow a word, and so end it."""
    word = tokenizer.encode(["a"])[0]
    length = len(tokenizer.decode(word))
    return torch.tensor(
        [True, *(tokenizer.decode([*word, index])[length:][:1].isspace() for index in range(1, len(tokenizer)))]
    )


def read_in_turn(
    task: "LanguageModel", blocks: Iterable[Iterable[str]], stream: bool, spread: bool, spaces: bool = False
) -> Iterator[list[Reading]]:
    """Read lists of lines as they arrive: each line on its own, or with `stream`, after all before it.

    Readings have entropies and uniformities only with `spread`, and the last two columns only with `spaces`.
    """
    state, end, tokenizer = None, line_break(task.bound) if stream else EOS, task.bound.target
    for block in blocks:
        lines = as_lines(block)
        encoded = [[*ids, end] for ids in tokenizer.encode(lines)]
        warn_of_unknown(tokenizer, lines, encoded)
        with reading_parts(task.embeddings, lines, encoded) as inputs:
            if stream and lines:
                batch = _batch(*([list(itertools.chain.from_iterable(each))] for each in (inputs, encoded)))
                batch.inputs[0, 0] = EOS if state is None else end
                columns, state = _read(task, batch, state, spread, end if spaces else None)
                readings = list(map(_reading, encoded, columns[0].split(list(map(len, encoded)))))
            else:
                readings = read_apart(task, encoded, spread, spaces, inputs)
        yield [each._replace(text=line) for each, line in zip(readings, lines, strict=True)]


def read_apart(
    task: "LanguageModel",
    encoded: Sequence[list[int]],
    spread: bool = True,
    spaces: bool = False,
    inputs: Sequence[list[int]] = (),
) -> list[Reading]:
    """Read each list of ids from a fresh state. `inputs` may hold other ids to read for them."""
    readings: dict[int, Reading] = {}
    for rows in length_batches([len(ids) for ids in encoded], _TOKENS_AT_ONCE):
        batch = _batch(*([lines[row] for row in rows] for lines in (inputs or encoded, encoded)))
        columns, _ = _read(task, batch, None, spread, EOS if spaces else None)
        readings |= {row: _reading(encoded[row], each) for row, each in zip(rows, columns, strict=True)}
    return [readings[row] for row in range(len(encoded))]


def _batch(inputs: list[list[int]], targets: list[list[int]]) -> Batch:
    return dataclasses.replace(Batch.of(targets), inputs=Batch.of(inputs).inputs)


def _reading(ids: list[int], columns: Tensor) -> Reading:
    return Reading("", ids, *columns[: len(ids)].T)


def _read(task: "LanguageModel", batch: Batch, state: State, spread: bool, end: int | None) -> tuple[Tensor, State]:
    """Return a `Reading`'s columns (B, T, 5), and the last state. The last two need the id that `end`s a line."""
    batch, pieces = batch.to(task.device), []
    with inference(task):
        for inputs, targets in zip(
            *(each.split(_TOKENS_AT_ONCE, 1) for each in (batch.inputs, batch.targets)), strict=True
        ):
            output = task.read(inputs, state)
            hidden, targets, state = output.hidden.flatten(0, 1), targets.flatten(), output.state
            for rows in row_chunks(hidden, len(task.bound.target)):
                log_probs = task.head.log_probs(hidden[rows])
                pieces.append(columns := log_probs.new_full((len(log_probs), 5), torch.nan))
                columns[:, 0] = log_probs.gather(1, targets[rows, None])[:, 0]
                if spread:
                    columns[:, 1], columns[:, 2] = -torch.linalg.vecdot(log_probs.exp(), log_probs), log_probs.mean(1)
                if end is not None:
                    spaced = spaced_ids(task.bound.target).to(task.device)
                    (sides := torch.stack([spaced, ~spaced]))[:, [EOS, end]] = True
                    columns[:, 3:] = torch.stack([log_probs[:, side].logsumexp(1) for side in sides], 1)
    return torch.cat(pieces).view(len(batch.inputs), -1, 5).cpu(), state

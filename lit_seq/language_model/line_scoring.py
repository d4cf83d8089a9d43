"""What a language model makes of lines, token by token and word by word."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import torch
from torch import Tensor

from lit_seq.batch import EOS, UNK, Batch
from lit_seq.data.plan import length_batches
from lit_seq.kernels.cross_entropy import row_chunks
from lit_seq.networks.modes import inference
from lit_seq.networks.state import State
from lit_seq.tokenization.segments import as_lines
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.words import group_into_words

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

_TOKENS_AT_ONCE = 4096


class Reading(NamedTuple):
    """A line, its ids with the end of line, and for each of those (T,) what the model predicted, in nats.

    Attributes:
        log_probs: The token's log-probability.
        entropies: The entropy of the prediction.
        uniformities: The mean log-probability over the vocabulary, which is greatest for a uniform prediction.
    """

    text: str
    ids: list[int]
    log_probs: Tensor
    entropies: Tensor
    uniformities: Tensor

    def anomaly(self) -> dict[str, float]:
        """Return the two anomaly scores of Hendrycks et al. (2019). Both are higher for stranger text."""
        return {"nll": -self.log_probs.mean().item(), "uniformity": self.uniformities.mean().item()}


class WordRow(TypedDict):
    """A word's line and its place there, from 1; and in bits, its surprisal and the entropy just before it."""

    line: int
    position: int
    word: str
    surprisal: float
    entropy: float
    entropy_reduction: float
    unknown: bool


def line_break(vocabulary: Vocabulary) -> int:
    """Return the id that a model expects between two lines of a text."""
    return EOS if vocabulary.running else vocabulary.target.line_break


def read_in_turn(
    task: "LanguageModel", blocks: Iterable[Iterable[str]], stream: bool, spread: bool
) -> Iterator[list[Reading]]:
    """Read lists of lines as they arrive: each line on its own, or with `stream`, after all before it.

    Only with `spread` do the readings have entropies and uniformities, which take as long as the rest.
    """
    state, end = None, line_break(task.bound) if stream else EOS
    for block in blocks:
        lines = as_lines(block)
        encoded = [[*ids, end] for ids in task.bound.target.encode(lines)]
        if stream and lines:
            batch = Batch.of([list(itertools.chain.from_iterable(encoded))])
            batch.inputs[0, 0] = EOS if state is None else end
            columns, state = _read(task, batch, state, spread)
            yield list(map(_reading, lines, encoded, columns[0].split(list(map(len, encoded)))))
        else:
            readings = read_apart(task, encoded, spread)
            yield [each._replace(text=line) for each, line in zip(readings, lines, strict=True)]


def read_apart(task: "LanguageModel", encoded: Sequence[list[int]], spread: bool = True) -> list[Reading]:
    """Read each list of ids from a fresh state."""
    readings: dict[int, Reading] = {}
    for rows in length_batches([len(ids) for ids in encoded], _TOKENS_AT_ONCE):
        columns, _ = _read(task, Batch.of([encoded[row] for row in rows]), None, spread)
        readings |= {row: _reading("", encoded[row], each) for row, each in zip(rows, columns, strict=True)}
    return [readings[row] for row in range(len(encoded))]


def _reading(text: str, ids: list[int], columns: Tensor) -> Reading:
    return Reading(text, ids, *columns[: len(ids)].T)


def _read(task: "LanguageModel", batch: Batch, state: State, spread: bool) -> tuple[Tensor, State]:
    """Return a `Reading`'s three columns (B, T, 3), and the last state. Only a lone line is ever long."""
    batch, pieces = batch.to(task.device), []
    with inference(task):
        for inputs, targets in zip(
            *(each.split(_TOKENS_AT_ONCE, 1) for each in (batch.inputs, batch.targets)), strict=True
        ):
            output = task.read(inputs, state)
            hidden, targets, state = output.hidden.flatten(0, 1), targets.flatten(), output.state
            for rows in row_chunks(hidden, len(task.bound.target)):
                log_probs = task.head.log_probs(hidden[rows])
                pieces.append(columns := log_probs.new_full((len(log_probs), 3), torch.nan))
                columns[:, 0] = log_probs.gather(1, targets[rows, None])[:, 0]
                if spread:
                    columns[:, 1], columns[:, 2] = -torch.linalg.vecdot(log_probs.exp(), log_probs), log_probs.mean(1)
    return torch.cat(pieces).view(len(batch.inputs), -1, 3).cpu(), state


def word_rows(tokenizer: Tokenizer, reading: Reading, line: int) -> list[WordRow]:
    """Sum a line's tokens into its words, which spaces part. The entropy is that before a word's first token."""
    groups, typed = group_into_words(tokenizer, reading.ids[:-1], spaced=True), re.findall(r"[^ \t]+", reading.text)
    bits, entropies = ((each / math.log(2)).tolist() for each in (-reading.log_probs, reading.entropies))
    rows: list[WordRow] = []
    for position, (word, places) in enumerate(groups):
        entropy = entropies[places[0]]
        rows.append(
            WordRow(
                line=line,
                position=position + 1,
                word=typed[position] if len(typed) == len(groups) else word,
                surprisal=sum(bits[place] for place in places),
                entropy=entropy,
                entropy_reduction=max(0.0, rows[-1]["entropy"] - entropy) if rows else 0.0,
                unknown=tokenizer.has_unknown and any(reading.ids[place] == UNK for place in places),
            )
        )
    return rows

"""Scoring lines with a language model: token by token, as the surprisal of words, and in minimal pairs."""

import dataclasses
import functools
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from lit_seq.batch import Batch
from lit_seq.csv_writer import beside
from lit_seq.data.samplers import length_batches
from lit_seq.errors import require
from lit_seq.kernels.cross_entropy import row_chunks
from lit_seq.language_model.composed_embeddings import reading_parts
from lit_seq.layers.interfaces import State, inference
from lit_seq.part import checked
from lit_seq.readers.table_columns import NamedColumns
from lit_seq.readers.tables import Record
from lit_seq.tasks.next_token import NextTokenTask, warn_of_unknown
from lit_seq.tokenization.tokenizers import EOS, UNK, Tokenizer, as_lines
from lit_seq.tokenization.vocabulary import Vocabulary
from lit_seq.tokenization.word_boundaries import group_into_words

Per = Literal["word", "sentence"]
Blocks = Iterable[Iterable[str]]  # text as it arrives, a list of lines at a time

_TOKENS_AT_ONCE = 4096
_PAIRS_AT_ONCE = 1024
_BIT = math.log(2)


class ScoredLine(NamedTuple):
    """A line's token ids, including its end-of-line token, and per-token scores (T,) in nats.

    Attributes:
        log_probs: The token's log-probability.
        entropies: The entropy of the predicted distribution.
        uniformities: The mean log-probability over the vocabulary, which is greatest for a uniform prediction.
        spaced: The total log-probability of the tokens that start with a space, and of the end of the line.
        unspaced: The total log-probability of the tokens that start without a space, and of the end of the line.
    """

    ids: list[int]
    log_probs: Tensor
    entropies: Tensor
    uniformities: Tensor
    spaced: Tensor
    unspaced: Tensor
    text: str = ""

    def anomaly(self) -> dict[str, float]:
        """Return the two anomaly scores of Hendrycks et al. (2019). Both are higher for out-of-domain text."""
        return {"nll": -self.log_probs.mean().item(), "uniformity": self.uniformities.mean().item()}


def line_break(vocabulary: Vocabulary) -> int:
    """Return the id that a model expects between two lines of a text."""
    return EOS if vocabulary.running else vocabulary.target.line_break


def score_lines(
    task: NextTokenTask, blocks: Blocks, stream: bool, entropies: bool = False, spaces: bool = False
) -> Iterator[list[ScoredLine]]:
    """Score each line from a fresh state, or with `stream`, in the context of all the lines before it.

    Entropies and uniformities are computed only with `entropies`, and `spaced` and `unspaced` only with `spaces`.
    """
    end = line_break(task.vocabulary) if stream else EOS
    state = None
    for lines in map(as_lines, blocks):
        targets = [[*ids, end] for ids in task.vocabulary.target.encode(lines)]
        warn_of_unknown(task.vocabulary.target, lines, targets)
        with reading_parts(task.embeddings, lines, targets) as inputs:
            if stream and lines:
                batch = _batch([list(itertools.chain(*inputs))], [list(itertools.chain(*targets))])
                batch.inputs[0, 0] = EOS if state is None else end
                scores, state = _token_scores(task, batch, state, entropies, end if spaces else None)
                parts = scores[0].split(list(map(len, targets)))
                scored = [ScoredLine(ids, *part.T) for ids, part in zip(targets, parts, strict=True)]
            else:
                scored = score_ids(task, inputs, targets, entropies, spaces)
        yield [line._replace(text=text) for line, text in zip(scored, lines, strict=True)]


def score_ids(
    task: NextTokenTask, inputs: list[list[int]], targets: list[list[int]], entropies: bool, spaces: bool = False
) -> list[ScoredLine]:
    """Score each line of `targets` from a fresh state. `inputs` may differ from them in the ids of unknown words."""
    scored = {}
    for rows in length_batches(list(map(len, targets)), _TOKENS_AT_ONCE):
        batch = _batch([inputs[row] for row in rows], [targets[row] for row in rows])
        scores, _ = _token_scores(task, batch, None, entropies, EOS if spaces else None)
        for row, padded in zip(rows, scores, strict=True):
            scored[row] = ScoredLine(targets[row], *padded[: len(targets[row])].T)
    return [scored[row] for row in range(len(targets))]


def _batch(inputs: list[list[int]], targets: list[list[int]]) -> Batch:
    return dataclasses.replace(Batch.of(targets), inputs=Batch.of(inputs).inputs)


def unpadded_batch(inputs: Tensor, targets: Tensor) -> Batch:
    """Return a batch (B, T) without padding, whose mask is all True."""
    return Batch(inputs, targets, torch.ones_like(targets, dtype=torch.bool), targets.numel())


def _token_scores(
    task: NextTokenTask, batch: Batch, state: State, entropies: bool, end: int | None
) -> tuple[Tensor, State]:
    """Return `ScoredLine`'s tensors as (B, T, 5), and the final state. The last two need `end`, the line-end id."""
    batch = batch.to(task.device)
    chunks = zip(batch.inputs.split(_TOKENS_AT_ONCE, 1), batch.targets.split(_TOKENS_AT_ONCE, 1), strict=True)
    parts = []
    with inference(task):
        for inputs, targets in chunks:  # only a batch of one row has more than one
            output = task(unpadded_batch(inputs, targets), state)
            state = output.state
            hidden = output.hidden.flatten(0, 1)
            for rows in row_chunks(hidden, len(task.vocabulary.target)):
                log_probs = task.head.log_probs(hidden[rows])
                scores = log_probs.new_full((len(log_probs), 5), torch.nan)
                scores[:, :1] = log_probs.gather(1, targets.reshape(-1, 1)[rows])
                if entropies:
                    scores[:, 1] = -torch.linalg.vecdot(log_probs.exp(), log_probs)
                    scores[:, 2] = log_probs.mean(1)
                if end is not None:
                    spaced = _starts_with_space(task.vocabulary.target).to(task.device)
                    masks = torch.stack([spaced, ~spaced])
                    masks[:, [EOS, end]] = True
                    scores[:, 3:] = torch.stack([log_probs[:, mask].logsumexp(1) for mask in masks], 1)
                parts.append(scores)
    return torch.cat(parts).view(len(batch.inputs), -1, 5).cpu(), state


@functools.lru_cache(maxsize=4)
def _starts_with_space(tokenizer: Tokenizer) -> Tensor:
    """Return a mask (V,) of the tokens that start with white space after a word, and so mark a word boundary."""
    word = tokenizer.encode(["a"])[0]
    length = len(tokenizer.decode(word))
    texts = (tokenizer.decode([*word, index])[length:] for index in range(1, len(tokenizer)))
    return torch.tensor([True, *(text[:1].isspace() for text in texts)])


# Surprisal. `docs/how-to/surprisal.md` defines the columns.


@checked
def columns_of(per: Per) -> list[str]:
    """Return the column names of the surprisal table."""
    if per == "word":
        return ["line", "position", "word", "surprisal", "entropy", "entropy_reduction", "unknown"]
    return ["line", "words", "surprisal", "log_prob", "unknown"]


def line_rows(
    task: NextTokenTask, blocks: Blocks, stream: bool, per: Per, trailing_space: bool
) -> Iterator[list[Record]]:
    """Yield the rows of the surprisal table for each block of lines."""
    columns = columns_of(per)
    numbers = itertools.count(1)
    for lines in score_lines(task, blocks, stream, entropies=per == "word", spaces=trailing_space):
        rows: list[Sequence[Any]] = []
        for line, number in zip(lines, numbers, strict=False):
            words = word_scores(task.vocabulary.target, line, trailing_space)
            if per == "word":
                rows += [(number, position, *word) for position, word in enumerate(words, 1)]
            else:
                surprisal = math.fsum(word.surprisal for word in words)
                unknown = any(word.unknown for word in words)
                rows.append((number, len(words), surprisal, sum(line.log_probs.tolist()), unknown))
        yield [dict(zip(columns, row, strict=True)) for row in rows]


def table_rows(
    task: NextTokenTask,
    table: NamedColumns,
    blocks: Iterable[list[Record]],
    stream: bool,
    per: Per,
    trailing_space: bool,
) -> Iterator[list[Record]]:
    """Yield surprisal rows for each block of a table's rows, joined to its cells. `line` is the row number."""
    blocks, to_score = itertools.tee(blocks)
    lines = ([table.texts(record)[0] for record in records] for records in to_score)
    first = 1
    for records, rows in zip(blocks, line_rows(task, lines, stream, per, trailing_space), strict=True):
        yield [beside(records[row["line"] - first], row) for row in rows]
        first += len(records)


class WordScore(NamedTuple):
    """A word's surprisal, and the entropy before its first token, in bits."""

    word: str
    surprisal: float
    entropy: float
    entropy_reduction: float
    unknown: bool


def word_scores(tokenizer: Tokenizer, line: ScoredLine, trailing_space: bool = False) -> list[WordScore]:
    """Sum the surprisals of a line's tokens over each space-separated word.

    With `trailing_space`, P(word) = P(tokens) P(a space or the end follows) / P(it starts as it does: with a space,
    or as a first word without). See Oh and Schuler (2024), and Pimentel and Meister (2024).
    """
    groups = group_into_words(tokenizer, line.ids[:-1], spaced=True)
    as_typed = re.findall(r"[^ \t]+", line.text)
    surprisals = (-line.log_probs / _BIT).tolist()
    entropies = (line.entropies / _BIT).tolist()
    words: list[WordScore] = []
    for position, (decoded, tokens) in enumerate(groups):
        word = as_typed[position] if len(as_typed) == len(groups) else decoded
        surprisal = sum(surprisals[token] for token in tokens)
        if trailing_space:
            start = line.spaced if _starts_with_space(tokenizer)[line.ids[tokens[0]]] else line.unspaced
            surprisal -= float(line.spaced[tokens[-1] + 1] - start[tokens[0]]) / _BIT
        entropy = entropies[tokens[0]]
        reduction = max(0.0, words[-1].entropy - entropy) if words else 0.0
        unknown = tokenizer.has_unknown and any(line.ids[token] == UNK for token in tokens)
        words.append(WordScore(word, surprisal, entropy, reduction, unknown))
    return words


def minimal_pair_accuracy(task: NextTokenTask, table: NamedColumns) -> list[Record]:
    """Count how often the acceptable sentence of a minimal pair is the likelier one (Warstadt et al. 2020).

    The table's chosen columns are the good sentence, the bad one, and perhaps a group. Returns a row for each group
    and one for all.
    """
    require(len(set(table.chosen[:2])) == 2, "good and bad name the same column. Give each its own.")
    groups = defaultdict[str, Counter[str]](Counter)
    total = Counter[str]()
    rows = map(table.texts, table.rows)
    while block := list(itertools.islice(rows, _PAIRS_AT_ONCE)):
        (lines,) = score_lines(task, [[sentence for cells in block for sentence in cells[:2]]], stream=False)
        for cells, good, bad in zip(block, lines[::2], lines[1::2], strict=True):
            require(all(cells[:2]), f"Pair {total['pairs'] + 1} lacks a sentence. Fill it in, or remove the row.")
            log_ratio = 0 if good.ids == bad.ids else sum(good.log_probs.tolist()) - sum(bad.log_probs.tolist())
            unknown = task.vocabulary.target.has_unknown and UNK in good.ids + bad.ids
            for counts in (total, *(groups[name] for name in cells[2:])):
                counts.update(pairs=1, correct=int(log_ratio > 0), ties=int(log_ratio == 0), unknown=int(unknown))
    require(total, "The table holds no pairs.")
    named = [*groups.items(), ("(all)", total)]
    return [{"group": name, **counts, "accuracy": counts["correct"] / counts["pairs"]} for name, counts in named]

"""Surprisal of words and sentences, for lines or for a table of stimuli."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from lit_seq.errors import require_choice
from lit_seq.language_model.line_scoring import Reading, read_in_turn, spaced_ids
from lit_seq.readers.named_columns import Record, Table
from lit_seq.special_ids import UNK
from lit_seq.tables import beside
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.words import group_into_words

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

Per = Literal["word", "sentence"]
_BIT = math.log(2)


class WordRow(TypedDict):
    """A word's line and its place there, from 1; and in bits, its surprisal and the entropy just before it."""

    line: int
    position: int
    word: str
    surprisal: float
    entropy: float
    entropy_reduction: float
    unknown: bool


class SentenceRow(TypedDict):
    """A line's number, its words and the sum of their surprisals in bits, and its log-probability with its end."""

    line: int
    words: int
    surprisal: float
    log_prob: float
    unknown: bool


def columns_of(per: Per) -> list[str]:
    """Return the names in a row."""
    require_choice("per", per, "word", "sentence")
    return list((WordRow if per == "word" else SentenceRow).__annotations__)


def line_rows(
    task: "LanguageModel", blocks: Iterable[Iterable[str]], stream: bool, per: Per, trailing_space: bool
) -> Iterator[list[Any]]:
    """Yield the rows of each list of lines."""
    columns_of(per)
    numbers, tokenizer = itertools.count(1), task.bound.target
    for readings in read_in_turn(task, blocks, stream, spread=per == "word", spaces=trailing_space):
        rows: list[Any] = []
        for reading, line in zip(readings, numbers, strict=False):
            words = word_rows(tokenizer, reading, line, trailing_space)
            rows += words if per == "word" else [_sentence_row(words, reading, line)]
        yield rows


def table_rows(
    task: "LanguageModel", table: Table, blocks: Iterable[list[Record]], *settings: Any
) -> Iterator[list[Record]]:
    """As `line_rows`, for blocks of a table's rows, whose cells are carried along. `line` counts the rows."""
    blocks, unread = itertools.tee(blocks)
    lines, first = ([table.texts(row)[0] for row in rows] for rows in unread), 1
    for rows, found in zip(blocks, line_rows(task, lines, *settings), strict=True):
        yield [beside(rows[each["line"] - first], each) for each in found]
        first += len(rows)


def word_rows(tokenizer: Tokenizer, reading: Reading, line: int, trailing_space: bool = False) -> list[WordRow]:
    """Sum a line's tokens into its words, which spaces part. The entropy is that before a word's first token."""
    groups, typed = group_into_words(tokenizer, reading.ids[:-1], spaced=True), re.findall(r"[^ \t]+", reading.text)
    bits, entropies = ((each / _BIT).tolist() for each in (-reading.log_probs, reading.entropies))
    rows: list[WordRow] = []
    for position, (word, places) in enumerate(groups):
        entropy, surprisal = entropies[places[0]], sum(bits[place] for place in places)
        rows.append(
            WordRow(
                line=line,
                position=position + 1,
                word=typed[position] if len(typed) == len(groups) else word,
                surprisal=surprisal - _space_correction(tokenizer, reading, places) if trailing_space else surprisal,
                entropy=entropy,
                entropy_reduction=max(0.0, rows[-1]["entropy"] - entropy) if rows else 0.0,
                unknown=tokenizer.has_unknown and any(reading.ids[place] == UNK for place in places),
            )
        )
    return rows


def _space_correction(tokenizer: Tokenizer, reading: Reading, places: range) -> float:
    """Return in bits what turns the log-probability of a word's tokens into that of the word.

    P(word) = P(tokens) P(a space or the end follows) / P(it starts as it does: with a space, or as a first word
    without). See Oh and Schuler (2024), and Pimentel and Meister (2024).
    """
    starts = reading.spaced if spaced_ids(tokenizer)[reading.ids[places[0]]] else reading.unspaced
    return float(reading.spaced[places[-1] + 1] - starts[places[0]]) / _BIT


def _sentence_row(words: list[WordRow], reading: Reading, line: int) -> SentenceRow:
    return SentenceRow(
        line=line,
        words=len(words),
        surprisal=sum((word["surprisal"] for word in words), 0.0),
        log_prob=sum(reading.log_probs.tolist()),
        unknown=any(word["unknown"] for word in words),
    )

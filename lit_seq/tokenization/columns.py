"""A source of several columns: texts, tags such as `V;PST;3`, and factors, which label each word of the first text."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lit_seq.errors import UserError, require
from lit_seq.messages import warn
from lit_seq.readers.joined import SEPARATOR, join_cells, require_labels
from lit_seq.readers.named_columns import open_columns
from lit_seq.tokenization.segments import as_lines, is_blank, one_line
from lit_seq.tokenization.tagged import Wrapped
from lit_seq.tokenization.tokenizers import Tokenizer
from lit_seq.tokenization.words import space_ids

_TAG = re.compile(r"[^\s;|]+")
_TAG_LIST = re.compile(r"[^\s;|]+(\s*[;|]\s*[^\s;|]+)*[;|]?")
_JUDGED_ROWS = 20_000
_MOST_LABELS = 100
_MOST_SYMBOLS = 100_000


class Columns(Wrapped):
    """A tokenizer, with further ids for the start of each later column, and for each tag and each factor's label.

    A label stands before every token of its word, where `layers/factors.py` finds it. A target is plain text.

    Args:
        plain: The tokenizer of the texts.
        names: The columns, the factors last.
        factors: How many are factors.
        tags: The names of those that hold tags. By default `fit` tells them.
        symbols: For each column, the tags or labels that `fit` found.
    """

    def __init__(
        self,
        plain: Tokenizer,
        names: Sequence[str],
        factors: int = 0,
        tags: Sequence[str] | None = None,
        symbols: Sequence[Sequence[str]] | None = None,
    ) -> None:
        super().__init__(plain)
        self.columns, self.factors, self.tags, self._words = list(names), factors, tags, len(names) - factors
        if symbols is not None:
            self._number(symbols)

    def _number(self, symbols: Sequence[Sequence[str]]) -> None:
        self._symbols = [list(each) for each in symbols]
        self._extend(f"<{name}>" for name in self.columns[1 : self._words])
        self._ids = []
        for name, of_column in zip(self.columns, symbols, strict=True):
            self._ids.append(dict(zip(of_column, itertools.count(len(self)))))
            self._tokens += [f"<{name} {symbol}>" for symbol in of_column]
        self.factor_ids = range(len(self) - sum(map(len, symbols[self._words :])), len(self))

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        lines = iter(lines)
        top = list(itertools.islice(lines, _JUDGED_ROWS))
        if self.tags is None:
            columns = zip(*(line.split(SEPARATOR) for line in top if SEPARATOR in line), strict=True)
            self.tags = [
                name for name, cells in zip(self.columns[: self._words], columns, strict=False) if _are_tags(cells)
            ]
        symbols = [set[str]() for _ in self.columns]

        def texts() -> Iterator[str]:
            for line in itertools.chain(top, lines):
                for column, cell in enumerate(cells := line.split(SEPARATOR)):
                    if len(cells) > 1 and (found := self._symbols_in(cell, column)) is not None:
                        symbols[column].update(found)
                    else:
                        yield cell

        self.plain.fit(unread := texts(), threads)
        for _ in unread:  # a tokenizer that is loaded from a file reads nothing
            pass
        for name, found in zip(self.columns, symbols, strict=True):
            require(len(found) <= _MOST_SYMBOLS, f"{name} has over {_MOST_SYMBOLS:,} different labels. Is it text?")
        self._number([sorted(each) for each in symbols])

    def fitting_settings(self) -> list[Any]:
        return [self.columns, self.factors, self.tags]

    def _symbols_in(self, cell: str, column: int) -> list[str] | None:
        if column >= self._words:
            return self.normalize(cell).split()
        return _TAG.findall(self.normalize(cell)) if self.columns[column] in (self.tags or ()) else None

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        if not any(SEPARATOR in line for line in lines):
            return self.plain.encode(lines, threads)
        return [self._encode(line.split(SEPARATOR)) if SEPARATOR in line else [] for line in lines]

    def _encode(self, cells: list[str]) -> list[int]:
        require(
            len(cells) == len(self.columns), f"This model reads the columns {', '.join(self.columns)}. Give just these."
        )
        ids = []
        for column, cell in enumerate(cells[: self._words]):
            ids += [len(self.plain) + column - 1] * (column > 0)
            if column == 0 and self.factors:
                ids += self._labelled(cells)
            elif (symbols := self._symbols_in(cell, column)) is not None:
                ids += self._known(symbols, column)
            else:
                ids += self.plain.encode([cell])[0]
        return ids

    def _labelled(self, cells: list[str]) -> Iterator[int]:
        labels = {column: self.normalize(cells[column]).split() for column in range(self._words, len(cells))}
        space = space_ids(self.plain)
        for place, tokens in enumerate(self.plain.encode(cells[0].split())):
            before = [index for column in labels for index in self._known([labels[column][place]], column)]
            yield from space * (place > 0)
            yield from (index for token in tokens for index in (*before, token))

    def _known(self, symbols: list[str], column: int) -> list[int]:
        ids = self._ids[column]
        for symbol in symbols:
            if symbol not in ids:
                warn(f"{symbol[:40]!r} never occurred in {self.columns[column]} in training, and is left out.")
        return [ids[symbol] for symbol in symbols if symbol in ids]

    def decode(self, ids: Sequence[int]) -> str:
        """Spell a source for people to read, without its factors."""
        shown = (index for index in ids if index not in self.factor_ids)
        runs = itertools.groupby(shown, lambda index: index < len(self.plain))
        return " ".join(
            self.plain.decode(list(run)) if is_plain else " ".join(self._tokens[index] for index in run)
            for is_plain, run in runs
        )

    def banned_ids(self) -> list[int]:
        return [*self.plain.banned_ids(), *range(len(self.plain), len(self))]

    def state_dict(self) -> dict[str, Any]:
        own = {"names": self.columns, "factors": self.factors, "tags": self.tags, "symbols": self._symbols}
        return self.plain.state_dict() | {"columns": own}

    def lines_of(self, rows: Any, name: str) -> list[str]:
        """Return sources as lines, given a data frame or a list of dicts, tuples, or strings with tabs."""
        if not hasattr(rows, "columns"):
            rows = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str) else as_lines(rows, name)
        if hasattr(rows, "columns") or any(isinstance(row, Mapping) for row in rows):
            table = open_columns(rows, self.columns)
            rows = map(table.texts, table.rows)
        lines = []
        for number, row in enumerate(rows):
            cells = row.split(SEPARATOR if SEPARATOR in row else "\t") if isinstance(row, str) else row
            if isinstance(row, str) and is_blank(row):
                cells = [""] * len(self.columns)
            if not isinstance(cells, list | tuple) or len(cells) != len(self.columns):
                raise UserError(
                    f"This model reads the columns {', '.join(self.columns)}, but {name}[{number}] is {row!r:.60}. "
                    "Give each row as a tuple, a dict, or a string with tabs."
                )
            cells = list(map(one_line, as_lines(cells, f"{name}[{number}]")))
            require_labels(cells, self.columns, self._words, f"The source that starts {cells[0][:40]!r}")
            lines.append(join_cells(cells))
        return lines


def source_lines(sources: Any, tokenizer: Tokenizer, name: str = "lines") -> list[str]:
    """Check what a caller passed as a translator's sources."""
    return tokenizer.lines_of(sources, name) if isinstance(tokenizer, Columns) else as_lines(sources, name)


def _are_tags(cells: Sequence[str]) -> bool:
    """Whether nearly all cells are lists with `;` or `|` between their items, or are a few labels in capitals."""
    cells = [cell for cell in cells if cell]
    lists = [cell for cell in cells if _TAG_LIST.fullmatch(cell)]
    if not cells or len(lists) < 0.95 * len(cells):
        return False
    labels = set(cells)
    are_few = len(labels) <= min(_MOST_LABELS, len(cells) / 2)
    is_capitals = are_few and 2 * sum(label.isupper() for label in labels) > len(labels)
    return is_capitals or 20 * sum(";" in cell or "|" in cell for cell in lists) > len(cells)

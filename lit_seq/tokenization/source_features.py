"""Tokenizers with extra ids for a source's features: its target language, its columns, their tags, and factors."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_seq.errors import UserError, require, warn
from lit_seq.readers.corpus import SEPARATOR, join_cells, require_labels
from lit_seq.readers.table_columns import open_columns
from lit_seq.tokenization.tokenizers import Direction, SourceTemplate, Tokenizer, as_lines, is_blank, one_line
from lit_seq.tokenization.word_boundaries import space_ids

_TAG = re.compile(r"[^\s;|]+")
_TAG_LIST = re.compile(r"[^\s;|]+(\s*[;|]\s*[^\s;|]+)*[;|]?")
_SAMPLE_ROWS = 20_000  # from which columns of tags are detected
_MAX_SYMBOLS = 100_000


class TokenizerWrapper(Tokenizer):
    """A wrapper that adds extra ids after those of the tokenizer `plain`. `describe` and `save` delegate to `plain`."""

    def __init__(self, plain: Tokenizer) -> None:
        super().__init__(plain.lowercase, plain.marker, plain.file)
        self.plain = plain

    def _set_extra_tokens(self, tokens: Iterable[str]) -> None:
        self.has_unknown = self.plain.has_unknown
        self._tokens = [*self.plain.tokens, *tokens]

    def describe(self) -> dict[str, Any]:
        return self.plain.describe()

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        raise TypeError("Fit the plain tokenizer, and then wrap it.")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise TypeError("Load the plain tokenizer, and then wrap it.")

    def save(self, prefix: Path) -> list[Path]:
        return self.plain.save(prefix)


class Tagged(TokenizerWrapper):
    """Adds a tag for each target language (Johnson et al. 2017), and one for back-translated sources.

    A tag replaces the source's EOS. No text encodes to a tag.
    """

    def __init__(self, plain: Tokenizer, languages: Sequence[str]) -> None:
        super().__init__(plain)
        self.named_languages = list(languages)
        self.generated = len(plain)  # the id of the back-translation tag
        self._set_extra_tokens(["<generated text>", *(f"<to {language}>" for language in languages)])

    def template(self, direction: Direction) -> SourceTemplate:
        tag = self.generated + 1 + self.named_languages.index(direction.to)
        return self.plain.template(direction)._replace(end=(tag,))

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        return self.plain.encode(lines, threads)

    def decode(self, ids: Sequence[int]) -> str:
        return self.plain.decode([index for index in ids if index < self.generated])

    def state_dict(self) -> dict[str, Any]:
        return self.plain.state_dict() | {"tags": {"languages": self.named_languages}}


class Columns(TokenizerWrapper):
    """Encodes a multi-column source: texts, tags such as `V;PST;3`, and factors that label the first column's words.

    It adds an id for the start of each later column, and for each *symbol*: a tag or a factor's label.
    A label stands before every token of its word, where `add_factors` finds it. A target is plain text.

    Args:
        plain: The tokenizer of the texts.
        names: The names of the source columns, with the factors last.
        factors: The number of factor columns.
        tags: The names of the columns of tags. By default `fit` detects them.
        symbols: For each column, the symbols that `fit` found.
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
        self.columns = list(names)
        self.factors = factors
        self.tags = tags
        self._first_factor = len(names) - factors
        if symbols is not None:
            self._assign_ids(symbols)

    def _assign_ids(self, symbols: Sequence[Sequence[str]]) -> None:
        self._set_extra_tokens(f"<{name}>" for name in self.columns[1 : self._first_factor])
        self._ids = []
        for name, column_symbols in zip(self.columns, symbols, strict=True):
            self._ids.append(dict(zip(column_symbols, itertools.count(len(self)))))
            self._tokens += [f"<{name} {symbol}>" for symbol in column_symbols]
        self.factor_ids = range(len(self) - sum(map(len, symbols[self._first_factor :])), len(self))

    def fit(self, lines: Iterable[str], threads: int = 1) -> None:
        lines = iter(lines)
        sample = list(itertools.islice(lines, _SAMPLE_ROWS))
        if self.tags is None:
            columns = zip(*(line.split(SEPARATOR) for line in sample if SEPARATOR in line), strict=True)
            named = zip(self.columns[: self._first_factor], columns, strict=False)
            self.tags = [name for name, cells in named if _are_tags(cells)]
        symbols = [set[str]() for _ in self.columns]

        def texts() -> Iterator[str]:
            for line in itertools.chain(sample, lines):
                for column, cell in enumerate(line.split(SEPARATOR)):
                    if SEPARATOR in line and (cell_symbols := self._symbols_in(cell, column)) is not None:
                        symbols[column].update(cell_symbols)
                    else:
                        yield cell

        self.plain.fit(unread := texts(), threads)
        for _ in unread:  # a tokenizer that is loaded from a file reads nothing
            pass
        for name, labels in zip(self.columns, symbols, strict=True):
            require(len(labels) <= _MAX_SYMBOLS, f"{name} has over {_MAX_SYMBOLS:,} different labels. Is it text?")
        self._assign_ids([sorted(labels) for labels in symbols])

    def fitting_settings(self) -> list[Any]:
        return [self.columns, self.factors, self.tags]

    def _symbols_in(self, cell: str, column: int) -> list[str] | None:
        if column >= self._first_factor:
            return self.normalize(cell).split()
        return _TAG.findall(self.normalize(cell)) if self.columns[column] in (self.tags or ()) else None

    def encode(self, lines: Sequence[str], threads: int = 1) -> list[list[int]]:
        if not any(SEPARATOR in line for line in lines):
            return self.plain.encode(lines, threads)
        return [list(self._encode(line.split(SEPARATOR))) if SEPARATOR in line else [] for line in lines]

    def _encode(self, cells: list[str]) -> Iterator[int]:
        if len(cells) != len(self.columns):
            raise UserError(f"This model reads the columns {', '.join(self.columns)}. Give just these.")
        for column, cell in enumerate(cells[: self._first_factor]):
            if column > 0:
                yield len(self.plain) + column - 1
            if column == 0 and self.factors:
                yield from self._encode_with_factors(cells)
            elif (symbols := self._symbols_in(cell, column)) is not None:
                yield from self._symbol_ids(symbols, column)
            else:
                yield from self.plain.encode([cell])[0]

    def _encode_with_factors(self, cells: list[str]) -> Iterator[int]:
        labels = {column: self.normalize(cells[column]).split() for column in range(self._first_factor, len(cells))}
        space = space_ids(self.plain)
        for word, tokens in enumerate(self.plain.encode(cells[0].split())):
            label_ids = [index for column in labels for index in self._symbol_ids([labels[column][word]], column)]
            if word > 0:
                yield from space
            for token in tokens:
                yield from (*label_ids, token)

    def _symbol_ids(self, symbols: list[str], column: int) -> Iterator[int]:
        for symbol in symbols:
            if symbol in self._ids[column]:
                yield self._ids[column][symbol]
            else:
                warn(f"{symbol[:40]!r} never occurred in {self.columns[column]} in training, and is left out.")

    def decode(self, ids: Sequence[int]) -> str:
        """Decode a source for display, without its factors."""
        shown = (index for index in ids if index not in self.factor_ids)
        runs = itertools.groupby(shown, lambda index: index < len(self.plain))
        return " ".join(
            self.plain.decode(list(run)) if is_plain else " ".join(self._tokens[index] for index in run)
            for is_plain, run in runs
        )

    def banned_ids(self) -> list[int]:
        return [*self.plain.banned_ids(), *range(len(self.plain), len(self))]

    def state_dict(self) -> dict[str, Any]:
        symbols = [list(ids) for ids in self._ids]
        own = {"names": self.columns, "factors": self.factors, "tags": self.tags, "symbols": symbols}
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
            require_labels(cells, self.columns, self._first_factor, f"The source that starts {cells[0][:40]!r}")
            lines.append(join_cells(cells))
        return lines


def source_lines(sources: Any, tokenizer: Tokenizer, name: str = "lines") -> list[str]:
    """Return the sources that a caller passed to a translator, as lines."""
    return tokenizer.lines_of(sources, name) if isinstance(tokenizer, Columns) else as_lines(sources, name)


def untagged(tokenizer: Tokenizer) -> Tokenizer:
    """Return the plain tokenizer, without any language tags or columns."""
    return tokenizer.plain if isinstance(tokenizer, TokenizerWrapper) else tokenizer


def _are_tags(cells: Sequence[str]) -> bool:
    """Whether nearly all cells are lists with `;` or `|` between their items, or are a few labels in capitals."""
    cells = [cell for cell in cells if cell]
    lists = [cell for cell in cells if _TAG_LIST.fullmatch(cell)]
    if not cells or len(lists) < 0.95 * len(cells):
        return False
    labels = set(cells)
    are_few = len(labels) <= min(100, len(cells) / 2)
    is_capitals = are_few and 2 * sum(label.isupper() for label in labels) > len(labels)
    return is_capitals or 20 * sum(";" in cell or "|" in cell for cell in lists) > len(cells)

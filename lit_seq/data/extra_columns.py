"""A table's columns beyond one source and one target: a source of several columns, and `fields`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_seq.data.cache import cached, save_array
from lit_seq.errors import require
from lit_seq.readers.corpus import PairCorpus
from lit_seq.tokenization.source_features import Columns
from lit_seq.tokenization.tokenizers import Tokenizer

Names = str | int | list[str | int] | None
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_INTEGER = re.compile(r"[+-]?\d{1,18}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?")
_NO_GROUPING = re.compile(r",(?!\d{3}$)|^[+-]?0,")  # a comma that cannot be a thousands separator
_NUMERIC_SHARE = 0.9  # a field with a larger share of numbers is numeric, and its other cells are errors


class SourceColumns(NamedTuple):
    """A multi-column source: its column `names` (factors last), the number of `factors`, and the columns of `tags`."""

    names: list[str]
    factors: int
    tags: list[str] | None

    @classmethod
    def of(cls, source: Names, factors: Names, tags: Names, target: str | int | None) -> "SourceColumns | None":
        """Validate and combine the column settings. Return None for a source of one plain column."""
        texts, labels, tagged = map(listed, (source, factors, tags))
        names = [*texts, *labels]
        require(texts or not labels, "factors label the words of a source. Name that with `source`.")
        if len(names) < 2:
            require(not tagged, "tags names some of the columns of a source that has several. Leave it out.")
            return None
        require(len({*names, str(target)}) > len(names), "A column is named twice in source, factors and target.")
        require(set(tagged) <= set(texts), f"tags must be among the source's columns: {', '.join(texts)}.")
        require(not labels or texts[0] not in tagged, f"factors label the words of {texts[0]}, which tags names too.")
        return cls(names, len(labels), None if tags is None else tagged)

    def around(self, tokenizer: Tokenizer) -> Columns:
        """Wrap `tokenizer` in an unfitted `Columns` tokenizer for these columns."""
        return Columns(tokenizer, *self)


def require_same_columns(given: SourceColumns | None, tokenizer: Tokenizer) -> None:
    """Raise a `UserError` unless the source columns match the model's. They may be renamed, but not reordered."""
    known = SourceColumns(list(tokenizer.columns), tokenizer.factors, None) if isinstance(tokenizer, Columns) else None
    shapes = [columns and (len(columns.names), columns.factors) for columns in (given, known)]
    is_shuffled = given and known and given.names != known.names and sorted(given.names) == sorted(known.names)
    require(
        shapes[0] == shapes[1] and not (is_shuffled and not "".join(tokenizer.columns).isdecimal()),
        f"This model reads {_describe_columns(known)}, and the data has {_describe_columns(given)}. "
        "Set --data.source as in its training.",
    )


def _describe_columns(columns: SourceColumns | None) -> str:
    if columns is None:
        return "one source column"
    factors = f", with the last {columns.factors} as --data.factors" if columns.factors else ""
    return f"the source columns {', '.join(columns.names)}{factors}"


def listed(names: Names | Sequence[str]) -> list[str]:
    """Return one name, several or none as a list."""
    return list(map(str, [names] if isinstance(names, str | int) else names or ()))


def read_field(corpora: Sequence[PairCorpus], name: str) -> np.ndarray:
    """Return a field's value for each pair, as numbers or else as text. `true` and `false` become 1 and 0."""

    def write(folder: Path) -> None:
        codes: dict[str, int] = {}
        cells = (row.fields[0] for corpus in corpora for row in corpus)
        save_array(folder / "codes.npy", np.fromiter((codes.setdefault(cell, len(codes)) for cell in cells), np.int32))
        (folder / "texts.json").write_text(json.dumps(list(codes)))

    folder = cached("field", [corpus.digest() for corpus in corpora], write)
    texts, codes = json.loads((folder / "texts.json").read_text()), np.load(folder / "codes.npy")
    filled = list(filter(None, texts))
    if filled and {text.lower() for text in filled} <= {"true", "false"}:
        texts = [str(int(text.lower() == "true")) if text else "" for text in texts]
    elif all(map(_DECIMAL_COMMA.fullmatch, filled)) and any(map(_NO_GROUPING.search, filled)):
        texts = [text.replace(",", ".") for text in texts]
    looks_numeric = np.array([bool(_NUMBER.fullmatch(text.replace(",", "."))) for text in texts])
    is_filled = np.array(list(map(bool, texts)))
    if looks_numeric[codes].sum() <= _NUMERIC_SHARE * is_filled[codes].sum():
        return np.array(texts, object)[codes]
    is_number = [bool(_NUMBER.fullmatch(text)) for text in texts]
    if not all(is_number):
        rows = ((corpus, row) for corpus in corpora for row in corpus)
        for (corpus, row), code in zip(rows, codes, strict=True):
            require(
                is_number[code] or not (row.source and row.targets[0]),
                f"{corpus.name}, line {row.line}: {name} is {repr(texts[code]) if texts[code] else 'empty'}, where "
                "other pairs have a number. Give it one, such as 1 or 0.5.",
            )
    numbers = [text if is_valid else "0" for text, is_valid in zip(texts, is_number, strict=True)]
    if all(map(_INTEGER.fullmatch, numbers)):
        return np.array(list(map(int, numbers)), np.int64)[codes]
    return np.array(list(map(float, numbers)), np.float32)[codes]

"""Records with named fields, from JSON Lines and Parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lit_seq.errors import UserError
from lit_seq.readers.lines import MAX_RECORD, read_lines

_ONE_OBJECT = "JSON Lines has one whole object on each line, with no array or comment around them"


def read_json_lines(file: Path, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream the objects of a JSON Lines file, each with its line number."""
    decode = json.JSONDecoder(parse_float=str, strict=False).decode  # 1.50 stays as written; a raw tab is let through
    for line, text in enumerate(read_lines(file, encoding, longest=MAX_RECORD), 1):
        if not (text := text.lstrip("\ufeff").strip()):  # files joined with cat keep their byte-order marks
            continue
        try:
            record = decode(text)
        except RecursionError:
            raise UserError(f"{file}, line {line}: JSON nested beyond Python's limit. Flatten the record.") from None
        except ValueError as error:
            reason = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"{file}, line {line}: not valid JSON ({reason}). {_ONE_OBJECT}.") from None
        if not isinstance(record, dict):
            raise UserError(f"{file}, line {line}: not a JSON object. {_ONE_OBJECT}.")
        yield line, _flatten(record)


def read_parquet(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream the records of a Parquet file, each with its number."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{file} is a Parquet file, which needs pyarrow: pip install 'lit-seq[parquet]'.") from None
    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            batches = table.iter_batches(batch_size=1024, use_threads=False)
            yield from enumerate((_flatten(record) for batch in batches for record in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Bring the languages of a `{"translation": {...}}` record to the top, ahead of its other fields."""
    if isinstance(record.get("translation"), dict):
        languages = record.pop("translation")
        return languages | record | languages
    return record

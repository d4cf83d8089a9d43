"""Noticing a table, or another format, where plain lines are expected."""

import csv
import re
import warnings
from collections.abc import Iterable
from itertools import islice

from lit_seq.readers.formats import find_format

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl)(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)
_LINES_JUDGED = 20


def warn_if_table(lines: Iterable[str], name: str) -> None:
    """Warn if a file is named as a table, if its first lines all have as many cells, or if it has a known format."""
    first = [line.strip() for line in islice(lines, _LINES_JUDGED) if line.strip()]
    if _TABLE_NAME.search(name) or any(_has_columns(first, delimiter) for delimiter in "\t,;"):
        warnings.warn(
            f"{name} looks like a table, but each line is read whole, with any header, quotes and separators. "
            "If it is one, save the column of text alone, a text on each line.",
            stacklevel=2,
        )
    elif found := find_format("\n".join(first).encode(errors="replace"), name):
        warnings.warn(
            f"{name} looks like {found.description}, but each line is read whole, with any markup. "
            "If it is one, save its text alone, a text on each line.",
            stacklevel=2,
        )


def _has_columns(lines: list[str], delimiter: str) -> bool:
    if len(lines) < 2 or (delimiter != "\t" and f"{delimiter} " in lines[0]):  # in prose, a space follows
        return False
    try:
        widths = {len(cells) for cells in csv.reader(lines, delimiter=delimiter)}
    except csv.Error:
        return False
    return len(widths) == 1 and widths != {1}

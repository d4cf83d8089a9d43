"""Says which of a table's columns are read, and judges whether they hold text."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lit_seq.readers.languages import is_language_code, language_tag

_MOST_LISTED = 12
_MOST_LABELS = 3
_MOST_LAYOUTS = 3
_ROWS_TO_TELL_LABELS = 20
_PUNCTUATION = string.punctuation.replace("_", "")
_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)(-[A-Za-z]+)?('[A-Za-z]+)?")  # unlike msg_0, saveFile, a.b or a-long-key
_TOKEN_IDS = re.compile(r"\[?\d+(,? \d+)+\]?")


class Account(NamedTuple):
    """How the table called `name` is read, and a warning if a column that is read does not look like text."""

    name: str
    columns: str
    doubt: str = ""

    @property
    def direction(self) -> str:
        """The languages of the columns that are read, as in `en → de`; or "" unless the table names both."""
        names = re.findall(r"'([^']*)'", self.columns.partition("; unused")[0])
        tags = [language_tag(name).partition("-")[0] for name in names[:2]]
        return " → ".join(tags) if len(tags) == 2 and all(tags) else ""


def merge_accounts(name: str, accounts: Sequence[Account]) -> list[Account]:
    """Return one account for all tables of a folder, with their commonest layouts and the first warning."""
    layouts = Counter(account.columns for account in accounts)
    shown = [f"{columns} (in {count:,})" for columns, count in layouts.most_common(_MOST_LAYOUTS)]
    if len(layouts) > _MOST_LAYOUTS:
        shown.append("…")
    doubt = next((account.doubt for account in accounts if account.doubt), "")
    return [Account(name, " | ".join(shown if len(layouts) > 1 else layouts), doubt)] if accounts else []


def is_text(cells: Sequence[str], rows: int = 0) -> bool:
    """Whether a column is text: it varies, and most of its cells hold a word or token ids.

    Keys, addresses, numbers, dates and language codes are no words.

    Args:
        cells: The top of the column.
        rows: How many distinct rows they come from. Many rows that share a few values are labelled by them.
    """
    filled = [cell for cell in cells if cell]
    is_label = rows >= _ROWS_TO_TELL_LABELS and len(set(filled)) <= _MOST_LABELS
    return bool(filled) and not is_label and 2 * sum(map(_holds_text, filled)) >= len(filled)


def judge(name: str, labels: Sequence[str], table: Sequence[Sequence[str]], read: Sequence[int]) -> str:
    """Return a warning if one of the columns of `table` that are `read` is not text, or else ""."""
    rows = len(set(zip(*table, strict=True)))
    doubted = [labels[column] for column in read if rows and not is_text(table[column], rows)]
    return f"{name}: column {doubted[0]} does not look like text." if doubted else ""


def describe(sources: Sequence[str], targets: Sequence[str], unused: Sequence[str]) -> str:
    """Say which columns are read and which are left."""
    return f"{list_labels(sources)} → {list_labels(targets)}; unused: {list_labels(unused)}"


def list_labels(labels: Sequence[str]) -> str:
    """Join the first few of `labels`."""
    return ", ".join(labels[:_MOST_LISTED] or ["none"]) + (", …" if len(labels) > _MOST_LISTED else "")


def _holds_text(cell: str) -> bool:
    return not is_language_code(cell) and (any(map(_is_word, cell.split())) or bool(_TOKEN_IDS.fullmatch(cell)))


def _is_word(token: str) -> bool:
    """Beyond ASCII any letter will do, since some scripts put no spaces between their words."""
    if token.isascii():
        return bool(_WORD.fullmatch(token.strip(_PUNCTUATION)))
    return any(map(str.isalpha, token)) and "://" not in token

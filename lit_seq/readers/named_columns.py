"""Moved."""

from lit_seq.readers.table_columns import NamedColumns as Table  # noqa: F401
from lit_seq.readers.table_columns import open_columns as open_columns
from lit_seq.readers.tables import Record as Record

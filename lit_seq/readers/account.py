"""Moved."""

from lit_seq.readers.table_columns import ColumnReport as Account  # noqa: F401

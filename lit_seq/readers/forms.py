"""Moved."""

from lit_seq.readers.tables import read_tables as read_rows  # noqa: F401

"""Moved."""

from lit_seq.readers.tables import warn_if_table as warn_if_table

"""Moved."""

from lit_seq.data.prepare import is_named  # noqa: F401

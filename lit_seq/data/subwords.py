"""Moved."""

from lit_seq.data.dataset import BYTE  # noqa: F401

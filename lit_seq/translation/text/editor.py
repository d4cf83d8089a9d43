"""Moved."""

from lit_seq.translation.pipeline import TextOptions as TextOptions

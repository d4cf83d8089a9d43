"""Moved."""

from lit_seq.layers.interfaces import inference as inference

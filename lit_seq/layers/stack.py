"""Moved."""

from lit_seq.layers.transformer_layers import Memory as Memory
from lit_seq.layers.transformer_layers import Stack as Stack

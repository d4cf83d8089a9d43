"""Moved."""

from lit_seq.layers.transformer_layers import Norms as Norms

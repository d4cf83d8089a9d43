"""Moved."""

from lit_seq.layers.transformer_layers import Block as Block
from lit_seq.layers.transformer_layers import Shape as Shape

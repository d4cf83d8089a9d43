"""Moved."""

from lit_seq.layers.transformer_layers import rotate as rotate
from lit_seq.layers.transformer_layers import rotations as rotations
from lit_seq.layers.transformer_layers import sinusoids as sinusoids

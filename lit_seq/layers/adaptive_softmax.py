"""Moved."""

from lit_seq.layers.heads import AdaptiveSoftmax as AdaptiveSoftmax

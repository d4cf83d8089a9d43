"""Moved."""

from lit_seq.layers.transformer_layers import FeedForward as FeedForward

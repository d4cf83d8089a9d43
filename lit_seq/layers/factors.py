"""Moved."""

from lit_seq.layers.embeddings import add_factors as add_factors

"""Moved."""

from lit_seq.readers.annotations import read_vectors as read_vectors

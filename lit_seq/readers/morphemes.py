"""Moved."""

from lit_seq.readers.annotations import read_morphemes as read_morphemes

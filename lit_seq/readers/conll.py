"""Moved."""

from lit_seq.readers.annotations import read_tagged as read_tagged

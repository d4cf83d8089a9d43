"""Moved."""

from lit_seq.tokenization.features import Columns as Columns
from lit_seq.tokenization.features import source_lines as source_lines

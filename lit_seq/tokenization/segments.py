"""Moved."""

from lit_seq.tokenization.tokenizers import as_lines as as_lines
from lit_seq.tokenization.tokenizers import checked_lines as checked_lines
from lit_seq.tokenization.tokenizers import is_blank as is_blank
from lit_seq.tokenization.tokenizers import one_line as one_line

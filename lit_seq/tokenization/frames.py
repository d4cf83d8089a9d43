"""Moved."""

from lit_seq.tokenization.tokenizers import Direction as Direction
from lit_seq.tokenization.tokenizers import Frame as Frame

"""Moved."""

from lit_seq.tokenization.tokenizers import EOS as EOS
from lit_seq.tokenization.tokenizers import UNK as UNK

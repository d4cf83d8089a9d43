"""Moved."""

from lit_seq.tokenization.extend import Spellings as Spellings
from lit_seq.tokenization.extend import extended as extended

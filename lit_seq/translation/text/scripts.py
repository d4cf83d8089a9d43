"""Moved."""

from lit_seq.translation.text.spans import LETTER as LETTER
from lit_seq.translation.text.spans import Range as Range
from lit_seq.translation.text.spans import pattern as pattern

"""Moved."""

from lit_seq.errors import Styled as Styled
from lit_seq.errors import printable as printable

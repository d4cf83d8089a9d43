"""Moved."""

from lit_seq.scoring.confidence import Shaded as Shaded
from lit_seq.scoring.confidence import ShadedLines as ShadedLines

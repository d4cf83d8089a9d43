"""Moved."""

from lit_seq.add_ons.regularizers import Consistency as Consistency

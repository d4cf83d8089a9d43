"""Moved."""

from lit_seq.add_ons.regularizers import WeightPenalty as WeightPenalty

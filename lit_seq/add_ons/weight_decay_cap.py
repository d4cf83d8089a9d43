"""Moved."""

from lit_seq.add_ons.regularizers import WeightDecayCap as WeightDecayCap

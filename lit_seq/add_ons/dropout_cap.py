"""Moved."""

from lit_seq.add_ons.regularizers import DropoutCap as DropoutCap

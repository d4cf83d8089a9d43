"""Moved."""

from lit_seq.training.trainer_settings import fastest_precision as fastest_precision

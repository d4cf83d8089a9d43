"""Moved."""

from lit_seq.training.progress import GradientNorms as GradientNorms

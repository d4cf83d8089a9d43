"""Moved."""

from lit_seq.translation.engines import Ensemble as Ensemble

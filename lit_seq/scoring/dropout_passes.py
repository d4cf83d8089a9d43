"""Moved."""

from lit_seq.scoring.likelihood import sample_log_probs as sample_log_probs

"""Moved."""

from lit_seq.language_model.surprisal import judge_pairs as judge_pairs

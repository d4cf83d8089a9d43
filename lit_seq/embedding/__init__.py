"""Sentence embedders: their encoders, the task, its scores, and mining pairs."""

"""Moved."""

from lit_seq.language_model.data import LinesDataModule as LinesDataModule

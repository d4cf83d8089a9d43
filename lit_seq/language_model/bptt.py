"""Moved."""

from lit_seq.language_model.data import BPTTDataModule as BPTTDataModule

"""Moved."""

from lit_seq.translation.text.augmentation import Lexicon as Lexicon

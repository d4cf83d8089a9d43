"""Moved."""

from lit_seq.tokenization.tokenizers import CharacterNGrams as CharacterNGrams

"""Tokenizers: from lines of text to token ids, and back."""

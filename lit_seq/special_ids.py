"""The two ids that mean the same in every vocabulary."""

EOS = 0
"""Ends every line, stands before its first token, and fills padding. Only a mask says what is padding."""
UNK = 1
"""Stands for a token outside the vocabulary."""

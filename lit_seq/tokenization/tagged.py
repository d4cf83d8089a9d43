"""Moved."""

from lit_seq.tokenization.features import Tagged as Tagged
from lit_seq.tokenization.features import untagged as untagged

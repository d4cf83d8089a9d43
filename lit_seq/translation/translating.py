"""Moved."""

from lit_seq.decoding.options import Request as Request
from lit_seq.translation.pipeline import Translation as Translation
from lit_seq.translation.pipeline import texts_of as texts_of

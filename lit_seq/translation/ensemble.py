"""Moved."""

from lit_seq.translation.engines import SEARCH_TOKENS as SEARCH_TOKENS
from lit_seq.translation.engines import Ensemble as Ensemble

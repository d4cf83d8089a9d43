"""Moved."""

from lit_seq.scoring.corpus_metrics import Spread as Spread
from lit_seq.scoring.corpus_metrics import spreads as spreads

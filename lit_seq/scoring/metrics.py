"""Moved."""

from lit_seq.scoring.corpus_metrics import HIGHER_IS_BETTER as HIGHER_IS_BETTER
from lit_seq.scoring.likelihood import TokenTotals as TokenTotals
from lit_seq.scoring.likelihood import perplexity_of as perplexity_of

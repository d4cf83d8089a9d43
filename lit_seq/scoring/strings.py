"""Moved."""

from lit_seq.scoring.corpus_metrics import STRING_SCORES as STRING_SCORES
from lit_seq.scoring.corpus_metrics import string_score as string_score
from lit_seq.scoring.corpus_metrics import string_statistics as string_statistics
